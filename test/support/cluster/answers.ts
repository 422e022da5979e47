// Tells who answers at an apiserver address: asked in plain HTTP, the apiserver and a stand-in proxy say different things.
import { eventually } from '../wait.ts';
import type { Json } from './api.ts';
import type { Cluster } from './cluster.ts';
import { condition, type Namespace } from './namespace.ts';
import { clientPod } from './pod.ts';
import { images } from './settings.ts';

export const API_VIP = '10.96.0.1:443';
export const API_ENDPOINT = '10.200.0.1:6443';
export const NODE_PROXY = '169.254.2.1:10268';

const serveName = (name: string, address: string, folder: string) =>
  `mkdir -p ${folder} && echo ${name} > ${folder}/index.html && exec busybox httpd -f -p ${address} -h ${folder}`;

/** A pod in agent mode whose ordinary container `proxy` answers with its name. */
export function podWithProxy(
  name: string,
  annotations: Record<string, string | undefined> = {},
  parts: Json = {},
) {
  const values = {
    enabled: 'true',
    mode: 'agent',
    'proxy-address': '5443',
    'proxy-container': 'proxy',
    ...annotations,
  };
  return clientPod(name, {
    annotations: Object.fromEntries(
      Object.entries(values).flatMap(([key, value]) => (value ? [[`kube-detour.io/${key}`, value]] : [])),
    ),
    containers: [
      {
        name: 'proxy',
        image: images.busybox,
        command: ['sh', '-c', serveName('proxy', '127.0.0.1:5443', '/tmp/www')],
        securityContext: { runAsUser: 1359 },
      },
    ],
    ...parts,
  });
}

/** A stand-in at yurthub's address, in the test node's own namespace. It answers `node-proxy`. */
export async function startNodeProxy({ node }: Cluster) {
  await node.run(['ip', 'address', 'replace', NODE_PROXY.split(':')[0] ?? '', 'dev', 'lo']);
  return node.spawn(['sh', '-c', serveName('node-proxy', NODE_PROXY, '/run/www')]);
}

const nameIn = (output: string) => (/400 Bad Request/.test(output) ? 'apiserver' : output.trim());

export async function whoAnswers(
  namespace: Namespace,
  pod: string,
  { address = API_VIP, container = 'app' } = {},
) {
  const get = container === 'app' ? ['curl', '-sS', '-m', '5'] : ['wget', '-qO-'];
  const { stdout, stderr } = await namespace.attempt(pod, [...get, `http://${address}`], { container });
  return /HTTP request to an HTTPS server/.test(stdout) ? 'apiserver' : nameIn(stdout + stderr);
}

export function answered(namespace: Namespace, pod: string, who: string, address = API_VIP) {
  const probe = async () => {
    const answer = await whoAnswers(namespace, pod, { address });
    if (answer !== who) throw new Error(`the answer was: ${answer}`);
    return true;
  };
  return eventually(`${who} to answer ${pod} at ${address}`, probe, { intervalMs: 200 });
}

export async function reported(namespace: Namespace, pod: string, reason: string) {
  const ours = (object: Json) => condition(object, 'kube-detour.io/Redirected');
  return ours(await namespace.waitFor('pod', pod, (object) => ours(object)?.reason === reason));
}

export function eventAbout(namespace: Namespace, pod: string, reason: string): Promise<Json> {
  const find = async () =>
    (await namespace.list('event')).find((it) => it.involvedObject.name === pod && it.reason === reason);
  return eventually(`a ${reason} Event about ${pod}`, find, { intervalMs: 200 });
}
