// Runs inside a test's network namespace and plays every client and server there. netns.ts drives it.
// It is plain JavaScript so that it starts without a compiler.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { createInterface } from 'node:readline';

const ANSWER_TIMEOUT_MS = 30_000;
const MAX_RELAYS = 8;
const FAILURES = { ECONNREFUSED: 'refused', ECONNRESET: 'reset', EPIPE: 'reset' };

const held = [];
const hold = (thing) => held.push(thing) - 1;
const failure = (error) => FAILURES[error.code] ?? error.code ?? error.message;

function hostAndPort(address) {
  const { hostname, port } = new URL(`tcp://${address}`);
  return { host: hostname.replace(/[[\]]/g, ''), port: Number(port) };
}

// A socket belongs to whoever creates it, which Node does a tick after it is asked.
let turn = Promise.resolve();
function asUid(uid, create) {
  turn = turn.then(async () => {
    if (uid !== 0) process.seteuid(uid);
    const socket = create();
    await new Promise((resolve) => process.nextTick(resolve));
    if (uid !== 0) process.seteuid(0);
    return socket;
  });
  return turn;
}

async function dial(address, uid) {
  let lines;
  let ended = 'closed';
  const socket = await asUid(uid, () => {
    const made = connect(hostAndPort(address)).on('error', (error) => (ended = failure(error)));
    lines = createInterface(made)
      .on('error', () => {})
      [Symbol.asyncIterator]();
    return made;
  });
  const closed = new Promise((resolve) => socket.on('close', () => resolve({})));
  async function answer() {
    const timer = setTimeout(() => socket.destroy(new Error('silence')), ANSWER_TIMEOUT_MS);
    const { value } = await Promise.race([lines.next().catch(() => ({})), closed]);
    clearTimeout(timer);
    return value ?? ended;
  }
  return { socket, answer };
}

async function whoAnswers(address, uid) {
  const { socket, answer } = await dial(address, uid);
  const name = await answer();
  // A reset leaves no TIME_WAIT, so that a tight loop does not run out of ports.
  if (!socket.destroyed && !socket.connecting) socket.resetAndDestroy();
  return name;
}

async function listen(address, options, onConnection) {
  const server = createServer(options, (socket) => onConnection(socket.on('error', () => {})));
  await once(server.listen(hostAndPort(address)), 'listening');
  return server;
}

const requests = {
  whoAnswers,

  async serve(name, addresses, uid, upstream) {
    let relays = 0;
    async function greeting() {
      if (!upstream) return name;
      relays += 1;
      const next = relays > MAX_RELAYS ? 'loop' : await whoAnswers(upstream, uid);
      relays -= 1;
      return `${name}>${next}`;
    }
    async function onConnection(socket) {
      socket.on('data', () => socket.write(`${name}\n`));
      socket.write(`${await greeting()}\n`);
    }
    return hold(await Promise.all(addresses.map((address) => listen(address, {}, onConnection))));
  },
  stopServing(id) {
    for (const server of held[id]) server.close();
  },

  async connect(address, uid) {
    const connection = await dial(address, uid);
    return { id: hold(connection), answeredBy: await connection.answer() };
  },
  ask(id) {
    held[id].socket.write('?');
    return held[id].answer();
  },

  async startLoop(address, uid, limit) {
    const loop = { counts: {}, stopped: false };
    async function count() {
      const name = await whoAnswers(address, uid);
      loop.counts[name] = (loop.counts[name] ?? 0) + 1;
    }
    async function repeat() {
      for (let made = 1; made < limit && !loop.stopped; made++) await count();
      if (!loop.stopped) loop.counts['limit reached'] = 1;
    }
    await count();
    loop.done = repeat();
    return hold(loop);
  },
  async stopLoop(id) {
    held[id].stopped = true;
    await held[id].done;
    return held[id].counts;
  },

  async startUpload(address, uid, sink) {
    const server = await listen(sink, { pauseOnConnect: true }, () => server.close());
    const [[receiver], { socket }] = await Promise.all([once(server, 'connection'), dial(address, uid)]);
    return hold({ socket, receiver });
  },
  async sendAndClose(id, bytes) {
    await new Promise((resolve) => held[id].socket.write(Buffer.alloc(bytes), resolve));
    await once(held[id].socket.destroy(), 'close');
  },
  async received(id) {
    const { receiver } = held[id];
    receiver.setTimeout(ANSWER_TIMEOUT_MS, () => receiver.destroy());
    await new Promise((resolve) => receiver.on('close', resolve).resume());
    return receiver.bytesRead;
  },
};

process.on('disconnect', () => process.exit());
process.on('message', async ({ id, request, args }) => {
  try {
    process.send({ id, result: await requests[request](...args) });
  } catch (error) {
    process.send({ id, error: error.message });
  }
});
