import test from 'ava';
import { freePort } from '../support/proxy-process.ts';

test('a free port is given once, though nothing listens on it yet', async (t) => {
  const ports = new Set();
  for (let count = 0; count < 20; count++) ports.add(await freePort());
  for (const port of await Promise.all([freePort(), freePort()])) ports.add(port);
  t.is(ports.size, 22);
});
