import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { constants, createSecureServer, type Http2ServerResponse } from 'node:http2';
import { createServer } from 'node:https';
import { type AddressInfo, connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import { promisify } from 'node:util';
import test from 'ava';
import { valuesOf } from '../../proxy/terminate/headers.ts';
import { freePort, listenOnLoopback, spawnProxy, startProxy } from '../support/proxy-process.ts';
import {
  clientsOf,
  type Handler,
  identityFor,
  terminateFlags,
  terminating,
} from '../support/tls-apiserver.ts';
import { eventually } from '../support/wait.ts';

const PODS = '/api/v1/namespaces/shop/pods';
const WATCH = `${PODS}?watch=true`;
const ok: Handler = (_request, response) => response.end('ok');

const echo: Handler = async (request, response) => {
  const { method, url, rawHeaders } = request;
  response.setHeader('Warning', ['299 - "one, two"', '299 - "three"']);
  response.end(JSON.stringify({ method, url, rawHeaders, body: await text(request) }));
};

/** Keeps every answer open after its headers, except for `/version`. */
function holding() {
  const held: Http2ServerResponse[] = [];
  const open = new Set<Http2ServerResponse>();
  const handler: Handler = (request, response) => {
    if (request.url === '/version') return response.end('ok');
    held.push(response);
    open.add(response.on('close', () => open.delete(response)));
    return response.writeHead(200).write('');
  };
  return { handler, open, nth: (index: number) => eventually('the request to arrive', () => held[index]) };
}

function transcript(socket: Duplex) {
  let seen = '';
  socket.on('data', (chunk) => {
    seen += chunk;
  });
  return (part: string) =>
    eventually(JSON.stringify(part), () => seen.includes(part) && seen, { intervalMs: 5 });
}

for (const protocol of ['HTTP/1.1', 'HTTP/2'] as const) {
  test.serial(`${protocol}: requests and answers pass unchanged, with repeated headers apart`, async (t) => {
    const { clients } = await terminating(t, echo);
    const headers = { authorization: 'Bearer mine', 'impersonate-group': ['a, b', 'c'], te: 'trailers' };
    for (const [path, method, body] of [
      [WATCH, 'GET'],
      [`${PODS}/a%20b`, 'GET'],
      [PODS, 'POST', '{"a":1}'],
    ]) {
      const reply = await clients[protocol].fetch(String(path), { method, headers }, body);
      const seen = JSON.parse(reply.text);
      t.like(seen, { method, url: path, body: body ?? '' });
      t.deepEqual(valuesOf(seen.rawHeaders, 'impersonate-group'), ['a, b', 'c']);
      t.deepEqual(valuesOf(seen.rawHeaders, 'authorization'), ['Bearer mine']);
      t.deepEqual(valuesOf(seen.rawHeaders, 'te'), []);
      t.deepEqual(valuesOf(reply.rawHeaders, 'warning'), ['299 - "one, two"', '299 - "three"']);
    }
    const anonymous = JSON.parse((await clients[protocol].fetch(PODS)).text);
    t.deepEqual(valuesOf(anonymous.rawHeaders, 'authorization'), []);
  });

  test.serial(`${protocol}: answers that have no body pass, and so does one that comes early`, async (t) => {
    const { clients, proxy } = await terminating(t, (request, response) => {
      response.writeHead(Number(request.url.slice(1)), { 'content-length': 2 }).end('no');
    });
    t.like(await clients[protocol].fetch('/200', { method: 'HEAD' }), { status: 200, text: '' });
    t.like(await clients[protocol].fetch('/304'), { status: 304, text: '' });
    const { outgoing, reply } = clients[protocol].open('/413', { method: 'POST' });
    outgoing.write('the start');
    t.is((await reply).status, 413);
    (await reply).body.resume();
    outgoing.end(Buffer.alloc(4 << 20));
    await eventually('every request to end', async () => (await proxy.metric('open_requests')) === 0);
  });

  for (const http2 of [true, false]) {
    const hops = `${protocol} to ${http2 ? 'HTTP/2' : 'HTTP/1.1'}`;
    test.serial(`${hops}: a watch streams event by event, and leaving it ends it upstream`, async (t) => {
      const { handler, nth, open } = holding();
      const { clients, proxy } = await terminating(t, handler, { http2 });
      const watch = clients[protocol].start(WATCH);
      const { body } = await watch.reply;
      for (const event of ['one', 'two']) {
        (await nth(0)).write(event);
        t.is(String(await once(body, 'data')), event);
      }
      watch.leave();
      await eventually('the upstream watch to end', () => open.size === 0);
      t.like(await proxy.logged('request'), { verb: 'watch', code: 200, error: undefined });
    });
  }

  test.serial(`${protocol}: curl sees a watch fail if it breaks upstream, and end if it ends`, async (t) => {
    const { handler, nth } = holding();
    const { proxy, caFile, cutConnections } = await terminating(t, handler);
    const endings: [string, (response: Http2ServerResponse) => void, boolean][] = [
      [WATCH, (response) => response.end(), true],
      [WATCH, (response) => response.stream.destroy(new Error('panic')), false],
      [WATCH, (response) => response.stream.session?.destroy(), false],
      [WATCH, cutConnections, false],
      [PODS, cutConnections, false],
    ];
    for (const [index, [path, end, clean]] of endings.entries()) {
      const flags = [
        '-sSN',
        '--noproxy',
        '*',
        protocol === 'HTTP/2' ? '--http2' : '--http1.1',
        '--cacert',
        caFile,
      ];
      const curl = promisify(execFile)('curl', [...flags, `https://127.0.0.1:${proxy.port}${path}`]);
      (await nth(index)).write('event');
      await once(curl.child.stdout as Duplex, 'data');
      end(await nth(index));
      if (clean) t.is((await curl).stdout, 'event');
      else await t.throwsAsync(curl, { message: /curl: \((18|56|92)\)/ }, `ending ${index}`);
    }
  });

  test.serial(`${protocol}: an upload that its client abandons never looks whole upstream`, async (t) => {
    const uploads: Promise<string>[] = [];
    const { clients, proxy } = await terminating(t, (request) =>
      uploads.push(text(request).catch(() => 'broken')),
    );
    const { outgoing, reply, leave } = clients[protocol].open(PODS, { method: 'POST' });
    outgoing.write('half');
    await eventually('the upload to begin', () => uploads.length);
    leave();
    await t.throwsAsync(reply);
    t.is(await uploads[0], 'broken');
    t.like(await proxy.logged('request'), { verb: 'create', code: 499 });
  });

  test.serial(`${protocol}: a slow reader holds back only its own answer, and loses nothing`, async (t) => {
    const block = randomBytes(64 << 10);
    const blocks = 1024;
    let sent = 0;
    const { clients } = await terminating(t, async (request, response) => {
      if (request.headers.small) return response.end('ok');
      for (sent = 0; sent < blocks; sent++) if (!response.write(block)) await once(response, 'drain');
      return response.end();
    });
    for (const path of [PODS, WATCH]) {
      const { body } = await clients[protocol].start(path).reply;
      await eventually('the answer to stall', async () => {
        const before = sent;
        t.is((await clients[protocol].fetch(path, { headers: { small: 'yes' } })).text, 'ok');
        return sent === before;
      });
      t.true(sent < blocks / 2);
      t.true((await buffer(body)).equals(Buffer.alloc(block.length * blocks, block)));
    }
  });

  test.serial(`${protocol}: an apiserver that is down gives a Status`, async (t) => {
    const { flags, ca } = await terminateFlags(t, (await identityFor('127.0.0.1')).ca);
    const proxy = await startProxy(t, await freePort(), flags);
    const client = clientsOf(t, proxy.port, ca).clients[protocol];
    for (const reply of [await client.fetch(WATCH), await client.fetch(PODS, { method: 'POST' }, '{}')]) {
      t.is(reply.status, 503);
      t.like(JSON.parse(reply.text), {
        kind: 'Status',
        status: 'Failure',
        reason: 'ServiceUnavailable',
        code: 503,
      });
      t.regex(reply.text, /ECONNREFUSED/);
    }
    t.is(await proxy.metric('upstream_errors_total'), 2);
  });

  test.serial(`${protocol}: a client with only a certificate is told why it cannot work`, async (t) => {
    const client = (await terminating(t, ok)).clients[protocol];
    const { cert, key } = await identityFor('admin');
    const reply = await client.fetch(PODS, { cert, key });
    t.is(reply.status, 401);
    t.regex(JSON.parse(reply.text).message, /client certificate.*use a token/);
    t.is((await client.fetch(PODS, { cert, key, headers: { authorization: 'Bearer mine' } })).text, 'ok');
  });
}

test.serial('each request is logged and counted, without its token, query or body', async (t) => {
  const { clients, proxy } = await terminating(t, (_request, response) =>
    response.writeHead(409).end('secret'),
  );
  const path = '/apis/apps/v1/namespaces/shop/deployments/web/scale?fieldManager=secret';
  await clients['HTTP/2'].fetch(
    path,
    { method: 'PATCH', headers: { authorization: 'Bearer secret' } },
    'secret',
  );
  const line = await proxy.logged('request');
  t.like(line, {
    verb: 'patch',
    group: 'apps',
    resource: 'deployments',
    namespace: 'shop',
    name: 'web',
    code: 409,
  });
  t.is(typeof line.durationMs, 'number');
  t.is(await proxy.metric('requests_total{verb="patch",resource="deployments.apps/scale",code="409"}'), 1);
  t.notRegex(JSON.stringify(proxy.logs), /secret/);
});

test.serial('neither Host nor an absolute URL changes where a request goes', async (t) => {
  const { raw, upstreamPort } = await terminating(t, echo);
  const elsewhere = `127.0.0.1:${await listenOnLoopback(
    t,
    createServer().on('connection', () => t.fail()),
  )}`;
  const headers = `Host: ${elsewhere}\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\n\r\n`;
  const reply = await text(raw(`GET https://${elsewhere}/version?a=b HTTP/1.1\r\n${headers}`));
  t.true(reply.includes(`"url":"/version?a=b","rawHeaders":["Host","127.0.0.1:${upstreamPort}"`));
  t.notRegex(reply, /X-Hop/);
  t.is(await text(raw(`CONNECT ${elsewhere} HTTP/1.1\r\n${headers}`)), '');
});

test.serial('the chunked body of a DELETE stays its body', async (t) => {
  const { clients } = await terminating(t, echo);
  const options = { method: 'DELETE', headers: { 'transfer-encoding': 'chunked' } };
  t.is(JSON.parse((await clients['HTTP/1.1'].fetch(PODS, options, '{"a":1}')).text).body, '{"a":1}');
});

test.serial(
  'an apiserver with the wrong CA or name is sent nothing, whatever the environment says',
  async (t) => {
    const [right, misnamed] = [await identityFor('127.0.0.1'), await identityFor('10.0.0.9')];
    for (const [identity, reason] of [
      [right, /verify|issuer/],
      [misnamed, /altnames/],
    ] as const) {
      const upstreamPort = await listenOnLoopback(
        t,
        createServer(identity, () => t.fail()),
      );
      const { flags, ca } = await terminateFlags(t, misnamed.ca);
      const port = await freePort();
      const args = [
        ...flags,
        `--listen=${port}`,
        `--upstream=127.0.0.1:${upstreamPort}`,
        '--metrics-address=off',
      ];
      await spawnProxy(t, args, { env: { NODE_TLS_REJECT_UNAUTHORIZED: '0' } }).listening();
      for (const path of [PODS, WATCH]) {
        const reply = await clientsOf(t, port, ca).clients['HTTP/2'].fetch(path);
        t.is(reply.status, 503);
        t.regex(reply.text, new RegExp(`${reason.source}|self-signed`));
      }
    }
  },
);

test.serial('an apiserver on IPv6 is reached, if its certificate names its address', async (t) => {
  for (const [name, status] of [
    ['::1', 200],
    ['::2', 503],
  ] as const) {
    const { ca: upstreamCa, ...pair } = await identityFor(name);
    const server = createSecureServer({ ...pair, allowHTTP1: true }, ok);
    await once(server.listen(0, '::1'), 'listening');
    t.teardown(() => void server.close());
    const { flags, ca } = await terminateFlags(t, upstreamCa);
    const upstream = `--upstream=[::1]:${(server.address() as AddressInfo).port}`;
    const { port } = await startProxy(t, 1, [...flags, upstream]);
    for (const path of [PODS, WATCH])
      t.is((await clientsOf(t, port, ca).clients['HTTP/2'].fetch(path)).status, status);
  }
});

test.serial("the cluster's new CA is taken up, and a bad file leaves the last good one", async (t) => {
  const { clients, server, file, cutConnections, proxy } = await terminating(t, ok);
  const status = async () => (await clients['HTTP/1.1'].fetch(PODS)).status;
  t.is(await status(), 200);
  const { ca, ...pair } = await identityFor('127.0.0.1');
  server.setSecureContext(pair);
  cutConnections();
  t.is(await status(), 503);
  file('upstream.crt', ca);
  t.is(await status(), 200);
  file('upstream.crt', '');
  cutConnections();
  t.is(await status(), 200);
  await proxy.logged('keeping the last good');
});

test.serial('a certificate, key or CA that cannot be used stops the proxy at its start', async (t) => {
  const { flags, file } = await terminateFlags(t, (await identityFor('127.0.0.1')).ca);
  const cases = [
    `--tls-key=${file('other.key', (await identityFor('other')).key)}`,
    `--tls-cert=${file('empty.crt', '')}`,
    `--upstream-ca=${file('empty.crt', '')}`,
    '--upstream-ca=/absent.crt',
  ];
  for (const flag of cases) {
    const args = [
      ...flags,
      flag,
      `--listen=${await freePort()}`,
      '--upstream=127.0.0.1:1',
      '--metrics-address=off',
    ];
    const { code, stderr } = await spawnProxy(t, args).exited;
    t.is(code, 1);
    t.true(stderr.includes(String(flag.split('=')[1])));
  }
});

for (const upgrade of ['websocket', 'SPDY/3.1']) {
  test.serial(`an upgrade to ${upgrade} carries bytes both ways, and each half closes alone`, async (t) => {
    const { server, raw, proxy } = await terminating(t, ok, { http2: false });
    const versions = 'X-Stream-Protocol-Version: v4\r\nX-Stream-Protocol-Version: v3';
    const switching = `Connection: Upgrade\r\nUpgrade: ${upgrade}`;
    const client = raw(
      `POST ${PODS}/web/exec?command=sh HTTP/1.1\r\n${switching}\r\n${versions}\r\n\r\nearly `,
    );
    client.allowHalfOpen = true;
    const [request, upstream] = await once(server, 'upgrade');
    t.deepEqual(valuesOf(request.rawHeaders, 'x-stream-protocol-version'), ['v4', 'v3']);
    t.is(request.headers.upgrade, upgrade);
    upstream.allowHalfOpen = true;
    upstream.write(
      `HTTP/1.1 101 Switching Protocols\r\n${switching}\r\nX-Stream-Protocol-Version: v4\r\n\r\nhello`,
    );
    const [clientSaw, upstreamSaw] = [transcript(client), transcript(upstream)];
    t.is(
      await clientSaw('hello'),
      `HTTP/1.1 101 Switching Protocols\r\nX-Stream-Protocol-Version: v4\r\n${switching}\r\n\r\nhello`,
    );
    client.end('input');
    await once(upstream, 'end');
    t.is(await upstreamSaw('input'), 'early input');
    upstream.end(' goodbye');
    await clientSaw('hello goodbye');
    t.like(await proxy.logged('request'), { subresource: 'exec', code: 101, error: undefined });
  });
}

test.serial("a refused upgrade gives the apiserver's answer, and opens no tunnel", async (t) => {
  const paths: string[] = [];
  const { raw } = await terminating(t, (request, response) => {
    paths.push(request.url);
    response.writeHead(403).end('forbidden');
  });
  const upgrade = 'GET /exec HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';
  t.regex(
    await text(raw(`${upgrade}GET /next HTTP/1.1\r\nHost: a\r\n\r\n`)),
    /^HTTP\/1.1 403 .*\r\n\r\nforbidden$/s,
  );
  t.deepEqual(paths, ['/exec']);
});

test.serial("watches share connections, and do not queue behind the apiserver's stream limit", async (t) => {
  const { handler, open } = holding();
  const { session, sockets } = await terminating(t, handler, { maxStreams: 10 });
  const client = session();
  await Promise.all(Array.from({ length: 35 }, () => once(client.request({ ':path': WATCH }), 'response')));
  t.is(open.size, 35);
  t.is(sockets.size, 4);
  client.destroy();
  await eventually('the upstream watches to end', () => open.size === 0);
});

test.serial('a read that meets a closing connection is sent again, and a write is not', async (t) => {
  let requests = 0;
  const { clients } = await terminating(t, (request, response) => {
    if (++requests % 2 === 1) response.end('ok');
    else if (request.httpVersionMajor === 2) request.stream.close(constants.NGHTTP2_REFUSED_STREAM);
    else request.socket.destroy();
  });
  for (const path of [PODS, PODS, WATCH]) t.is((await clients['HTTP/2'].fetch(path)).text, 'ok');
  t.is((await clients['HTTP/2'].fetch(PODS, { method: 'POST' }, '{}')).status, 503);
  t.is(requests, 6);
});

test.serial('when too much is unread in all, the answers longest behind fail, and no others', async (t) => {
  const block = Buffer.alloc(1 << 20);
  const { handler, nth } = holding();
  const { session, clients, proxy } = await terminating(
    t,
    (request, response) => (request.headers.big ? response.write(block) : handler(request, response)),
    { maxStreams: 4 },
  );
  const { body } = await clients['HTTP/2'].start(WATCH).reply;
  const seen = transcript(body as Duplex);
  const careless = session();
  const failures: unknown[] = [];
  for (let count = 0; count < 250; count++)
    careless.request({ ':path': WATCH, big: 'yes' }).on('error', (error) => failures.push(error));
  await eventually('answers to be dropped', () => failures.length >= 40);
  t.regex(String((await proxy.logged('request')).error), /too many answers are unread/);
  t.true(Number(await proxy.metric('open_requests')) > 100);
  (await nth(0)).write('event');
  await seen('event');

  careless.destroy();
  await eventually('their requests to end', async () => (await proxy.metric('open_requests')) === 1);
  t.is((await clients['HTTP/2'].fetch('/version')).text, 'ok');
});

test.serial('an HTTP/2 client that is reset as the proxy writes to it leaves nothing behind', async (t) => {
  const { handler, open } = holding();
  const { session, proxy, caFile } = await terminating(t, handler);
  const socket = connect({ port: proxy.port, host: '127.0.0.1', noDelay: true });
  const secure = { socket, host: '127.0.0.1', ca: readFileSync(caFile), ALPNProtocols: ['h2'] };
  const client = session({ createConnection: () => connectTls(secure) });
  await once(
    client.request({ ':path': WATCH }).on('error', () => {}),
    'response',
  );

  // The proxy is to find pings with the reset behind them, so that its answers are what meets the error.
  proxy.child.kill('SIGSTOP');
  await eventually('the proxy to stop', () =>
    / T /.test(readFileSync(`/proc/${proxy.child.pid}/stat`, 'utf8')),
  );
  for (let count = 0; count < 5; count++) {
    const written = socket.bytesWritten;
    client.ping(() => {});
    await eventually('the ping to leave', () => socket.bytesWritten > written);
  }
  await once(socket.resetAndDestroy(), 'close');
  proxy.child.kill('SIGCONT');
  await eventually('the watch to be cancelled', () => open.size === 0);
  await eventually('the connection to close', async () => (await proxy.metric('open_connections')) === 0);
  t.like(await proxy.logged('request'), { verb: 'watch', code: 200 });
});

test.serial('malformed and oversized requests end only their own connection', async (t) => {
  const { handler, nth, open } = holding();
  const { raw, session, clients, proxy } = await terminating(t, handler);
  const { body } = await clients['HTTP/2'].start(WATCH).reply;
  const closed = (socket: Duplex) => new Promise((resolve) => socket.resume().on('close', resolve));

  await transcript(raw('not http\r\n\r\n'))('400 Bad Request');
  await transcript(raw('POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n'))('400');
  await transcript(raw('OPTIONS * HTTP/1.1\r\n\r\n'))('"reason":"BadRequest"');
  await transcript(raw(`GET ${WATCH} HTTP/1.1\r\nUser-Agent: a\r\nUser-Agent: b\r\n\r\n`))(
    '"reason":"BadRequest"',
  );
  await closed(raw(`GET / HTTP/1.1\r\nX: ${'x'.repeat(1 << 20)}`));
  await closed(raw(`GET ${WATCH} HTTP/1.1\r\n\r\n`.repeat(1000)));
  await closed(raw('not the HTTP/2 preface, but as long\r\n', 'h2'));
  await closed(
    connect(proxy.port, '127.0.0.1')
      .on('error', () => {})
      .end('not TLS\r\n\r\n'),
  );
  const [head] = await once(
    session().request({ ':method': 'CONNECT', ':authority': 'a:1' }).end().resume(),
    'response',
  );
  t.is(head[':status'], 400);

  (await nth(0)).write('still here');
  t.is(String(await once(body, 'data')), 'still here');
  await eventually(
    'only the watch to be left',
    async () => (await proxy.metric('open_requests')) === 1 && open.size === 1,
  );
});

test.serial('on SIGTERM idle connections close, and answers in progress finish and are logged', async (t) => {
  const { handler, nth } = holding();
  const { raw, session, clients, proxy } = await terminating(t, handler);
  await transcript(raw('GET /version HTTP/1.1\r\n\r\n'))('ok');
  await once(session(), 'remoteSettings');
  const overHttp2 = await clients['HTTP/2'].start(WATCH).reply;
  const overHttp1 = transcript(raw(`GET ${WATCH} HTTP/1.1\r\n\r\n`));
  await overHttp1('200 OK');
  proxy.child.kill('SIGTERM');
  await proxy.logged('draining');
  for (const index of [0, 1]) (await nth(index)).end('last');
  t.is(await text(overHttp2.body), 'last');
  await overHttp1('last');
  t.is((await proxy.exited).code, 0);
  t.is(proxy.logs.filter(({ verb }) => verb === 'watch').length, 2);
});
