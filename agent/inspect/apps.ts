import { isUserContainer, uidOf } from '../../lib/policy/identity.ts';
import { findProxyVariable } from '../../lib/policy/no-proxy.ts';
import type { Options } from '../../lib/policy/options.ts';
import { containersOf } from '../../lib/policy/pod.ts';
import { type Endpoint, formatEndpoint, joinHostPort, parseEndpoint } from '../../lib/rules/endpoint.ts';
import { codeOf, messageOf } from '../../lib/rules/errors.ts';
import type { Uid } from '../../lib/rules/uid.ts';
import { uidOfProcess } from '../processes.ts';
import { readStart, readUnder } from './pod-files.ts';
import type { Environment, Unread } from './protocol.ts';
import type { Target } from './target.ts';

/** A container whose API traffic is meant to go through the proxy. */
export interface App {
  readonly container: string;
  readonly uid: Uid;
  /** Empty while it does not run, as between two crashes. */
  readonly pids: readonly number[];
  /** Undefined where it cannot be read. */
  readonly environment: Environment | undefined;
}

const CA_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/ca.crt';
const MAX_BYTES = 1 << 20;
const MAX_ENVIRONMENTS = 16;
const VARIABLES = /(?:^|\0)((?:https|no)_proxy|KUBECONFIG|KUBERNETES_SERVICE_(?:HOST|PORT))=([^\0]*)/gi;

export function findApps(target: Target, options: Options): App[] {
  const { pod } = target;
  return containersOf(pod)
    .filter((container) => isUserContainer(container) && container.name !== options.proxyContainer)
    .flatMap((container) => {
      const pids = target.pidsOf(container.name);
      const uid = pids[0] === undefined ? uidOf(pod, container, new Map()) : uidOfProcess(pids[0]);
      const isOver = pids.length === 0 && pod.spec.initContainers.includes(container);
      if (uid === undefined || isOver || options.excludeUids.includes(uid)) return [];
      // An entrypoint script may set variables for its children only.
      const all = pids.slice(0, MAX_ENVIRONMENTS).flatMap((pid) => environmentOf(container.name, pid) ?? []);
      return [
        { container: container.name, uid, pids, environment: all.find((it) => it.bypassedBy) ?? all[0] },
      ];
    });
}

function environmentOf(container: string, pid: number): Environment | undefined {
  const variables: Record<string, string> = {};
  try {
    for (const [, name = '', value = ''] of readStart(`/proc/${pid}/environ`, MAX_BYTES).matchAll(VARIABLES))
      variables[name] ??= value;
  } catch {
    return undefined; // It has exited.
  }
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = variables;
  // The kubelet always sets it, so the program has written over its environment.
  if (host === undefined) return undefined;
  const address = literalEndpoint(joinHostPort(host, port));
  return {
    container,
    serviceAddress: address && formatEndpoint(address),
    bypassedBy: findProxyVariable(variables, host, port),
    hasKubeconfig: Boolean(variables.KUBECONFIG),
  };
}

function literalEndpoint(text: string): Endpoint | undefined {
  try {
    return parseEndpoint(text);
  } catch {
    return undefined;
  }
}

export function readCa({ pids: [pid] }: App): string | Unread {
  if (pid === undefined) return { unread: 'it is not running' };
  try {
    return readUnder(`/proc/${pid}/root`, CA_FILE, MAX_BYTES);
  } catch (error) {
    // The message of a system error would quote a path of the pod's choosing.
    return { unread: codeOf(error) ?? messageOf(error) };
  }
}
