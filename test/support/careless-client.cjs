// usage: careless-client.cjs PATH COUNT
// Runs in a pod. It sends its apiserver two bad requests, then asks for PATH COUNT times over each protocol and
// reads none of the answers.
const { once } = require('node:events');
const { readFileSync, writeFileSync } = require('node:fs');
const http2 = require('node:http2');
const https = require('node:https');
const tls = require('node:tls');

const [path, count] = process.argv.slice(2);
const account = '/var/run/secrets/kubernetes.io/serviceaccount';
const server = {
  host: process.env.KUBERNETES_SERVICE_HOST,
  port: 443,
  ca: readFileSync(`${account}/ca.crt`),
};
const headers = { authorization: `Bearer ${readFileSync(`${account}/token`, 'utf8')}` };

async function answerTo(bytes) {
  const socket = tls.connect(server).on('error', () => {});
  socket.write(bytes);
  const [answer] = await once(socket, 'data');
  return String(answer).split('\r\n')[0];
}

async function main() {
  writeFileSync('/tmp/careless.pid', String(process.pid));
  console.log(await answerTo('not HTTP\r\n\r\n'));
  console.log(await answerTo(`GET / HTTP/1.1\r\nX-Long: ${'x'.repeat(66_000)}\r\n\r\n`));
  const session = http2.connect(`https://${server.host}`, server);
  const stalled = Array.from({ length: Number(count) }, () => [
    once(https.get({ ...server, path, headers }), 'response').then(([reply]) => reply.statusCode),
    once(session.request({ ':path': path, ...headers }), 'response').then(([reply]) => reply[':status']),
  ]);
  console.log('stalled', ...new Set(await Promise.all(stalled.flat())));
}

void main();
