// usage: second-injector.js FOLDER HOST PORT
// Somebody else's mutating webhook. It gives each pod the JSON Patch in the pod's annotation `test/patch`.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { json } from 'node:stream/consumers';

const [folder, host, port] = process.argv.slice(2);
const identity = {
  cert: readFileSync(`${folder}/apiserver.crt`),
  key: readFileSync(`${folder}/apiserver.key`),
};

createServer(identity, async (request, response) => {
  const { apiVersion, kind, request: review } = await json(request);
  const patch = Buffer.from(review.object.metadata.annotations['test/patch']).toString('base64');
  const answer = { uid: review.uid, allowed: true, patchType: 'JSONPatch', patch };
  response.setHeader('content-type', 'application/json');
  response.end(JSON.stringify({ apiVersion, kind, response: answer }));
}).listen(Number(port), host, () => console.log('listening'));
