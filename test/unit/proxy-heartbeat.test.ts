import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { connect as dial } from 'node:net';
import { mock } from 'node:test';
import test from 'ava';
import { closeWhenMute } from '../../proxy/terminate/heartbeat.ts';
import { startFaultRelay } from '../support/fault-relay.ts';
import { listenOnLoopback } from '../support/proxy-process.ts';

test('a silent watch lasts while the apiserver answers pings, and fails once it does not', async (t) => {
  const server = createServer((_request, response) => response.writeHead(200).write(''));
  const port = await listenOnLoopback(t, server);
  const relay = await startFaultRelay(() => dial(port, '127.0.0.1'));
  t.teardown(relay.refuse);
  const session = connect(`http://127.0.0.1:${relay.port}`).on('error', () => {});
  const watch = session.request({ ':path': '/watch' });
  await once(watch, 'response');

  mock.timers.enable({ apis: ['setInterval'] });
  closeWhenMute(session);
  for (let beat = 0; beat < 3; beat++) {
    mock.timers.tick(20_000);
    // Pings are answered in order.
    await new Promise((resolve) => session.ping(resolve));
  }
  t.false(session.destroyed);

  relay.mute();
  const failure = once(watch, 'error');
  for (let beat = 0; beat < 2; beat++) mock.timers.tick(20_000);
  mock.timers.reset();
  t.regex(String(await failure), /stopped answering pings/);
});
