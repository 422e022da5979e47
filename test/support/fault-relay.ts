// A TCP relay on loopback that breaks in the ways that networks and load balancers do.
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';

export async function startFaultRelay(dial: () => Duplex, host = '127.0.0.1') {
  const links = new Set<{ client: Socket; upstream: Duplex }>();
  const server = createServer((client) => {
    const link = { client, upstream: dial() };
    links.add(link);
    client.pipe(link.upstream).pipe(client);
    for (const side of [client, link.upstream]) side.on('error', () => client.destroy());
    client.on('close', () => {
      links.delete(link);
      link.upstream.destroy();
    });
  });
  await once(server.listen(0, host), 'listening');
  const { port } = server.address() as AddressInfo;

  function cut() {
    for (const { client } of links) client.resetAndDestroy();
    links.clear();
  }

  return {
    port,
    /** Resets the open connections. */
    cut,
    /** The open connections stay open, and the client hears nothing more on them. */
    mute() {
      for (const { client, upstream } of links) upstream.unpipe(client);
    },
    /** Resets the open connections and refuses new ones. It is also the way to stop the relay. */
    refuse() {
      server.close();
      cut();
    },
    async accept() {
      await once(server.listen(port, host), 'listening');
    },
  };
}
