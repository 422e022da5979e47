// The first process of a test node. It relays the API from its own loopback to the test's Unix socket, and fetches
// the agent's pages. When the test goes, so does this process, and with it everything on the node.
import { readlinkSync } from 'node:fs';
import { connect, createServer } from 'node:net';

const relayTo = (target) => (client) => {
  const upstream = connect(target);
  client.pipe(upstream).pipe(client);
  for (const socket of [client, upstream]) socket.on('error', () => client.destroy() && upstream.destroy());
};

const [apiSocket, metricsSocket] = process.argv.slice(2);
createServer(relayTo({ host: '127.0.0.1', port: 15446 })).listen(metricsSocket);
createServer({ noDelay: true }, relayTo({ path: apiSocket })).listen(6443, '127.0.0.1', () =>
  console.log(readlinkSync('/proc/self/ns/net')),
);
process.stdin.on('end', () => process.exit()).resume();
