import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { ExecutionContext } from 'ava';
import { searchPath } from '../../lib/rules/exec.ts';

export const VIP = '10.96.0.1:443';
export const VIP6 = '[fd00:96::1]:443';
export const ENDPOINT = '192.0.2.10:6443';
export const NODE_IP = '192.0.2.20';
export const NODE_IP6 = '2001:db8::20';
export const POD_IP = '10.244.0.5';
export const APP_UID = 1000;
export const PROXY_UID = 1359;

const ADDRESSES = ['10.96.0.1', 'fd00:96::1', '192.0.2.10', NODE_IP, NODE_IP6];

// Real root is mapped too, out of the way, so that the pod's root can read a checkout under /root.
const ID_MAP = '0 100000 65536\n65536 0 1\n';

export interface NetnsOptions {
  readonly podIps?: readonly string[];
  /** Gives it a user namespace, as `hostUsers: false` does. Every UID below is then the pod's. */
  readonly userNamespace?: boolean;
  readonly ipv6?: boolean;
}

export interface RunOptions {
  readonly uid?: number;
  /** Added to PATH, which is all that a child inherits. */
  readonly env?: Record<string, string>;
  readonly input?: string;
}

export type TestNetns = Awaited<ReturnType<typeof makeNetns>>;

/**
 * A network namespace that goes when the test or its process ends. It has only `lo`, which carries the
 * addresses above, so nothing can leave it.
 */
export async function makeNetns(t: ExecutionContext, options: NetnsOptions = {}) {
  const { podIps = [POD_IP], userNamespace = false, ipv6 = true } = options;
  const children: ChildProcess[] = [];
  async function destroy() {
    const running = children.filter((child) => child.pid && child.exitCode === null && !child.signalCode);
    await Promise.all(running.filter((child) => child.kill('SIGKILL')).map((child) => once(child, 'exit')));
  }
  t.teardown(destroy);

  const namespaces = userNamespace ? ['--user', '--net'] : ['--net'];
  const holder = spawn('unshare', [...namespaces, 'sh', '-c', 'echo; exec cat']);
  children.push(holder);
  const refusal = await Promise.race([once(holder.stdout, 'data').then(() => {}), text(holder.stderr)]);
  if (refusal !== undefined) throw new Error(`cannot make a network namespace (run as root): ${refusal}`);
  const pid = Number(holder.pid);
  const path = `/proc/${pid}/ns/net`;
  if (readlinkSync(path) === readlinkSync('/proc/self/ns/net')) throw new Error('unshare did not unshare');
  for (const map of userNamespace ? ['uid_map', 'gid_map'] : []) writeFileSync(`/proc/${pid}/${map}`, ID_MAP);

  /** Starts a program inside. It is killed with the namespace. */
  function start(argv: readonly string[], { uid = 0, env }: RunOptions = {}, stdio?: SpawnOptions['stdio']) {
    if (holder.killed) throw new Error('this namespace has been destroyed');
    const child = spawn('nsenter', [`--target=${pid}`, ...namespaces, ...becoming(uid), ...argv], {
      env: { PATH: searchPath(process.env.PATH), ...env },
      stdio: stdio ?? 'pipe',
    });
    children.push(child);
    return child;
  }

  const run = (argv: readonly string[], how: RunOptions = {}) => outcomeOf(start(argv, how), how.input);

  /** Runs a shell script inside, as root, and returns its output. Throws if a command fails. */
  async function sh(script: string, input = '') {
    // The machine's xtables lock is shared with every other test.
    const env = { XTABLES_LOCKFILE: '/proc/self/ns/net' };
    const { code, stdout, stderr } = await run(['sh', '-ec', script], { input, env });
    if (code !== 0) throw new Error(`${script} ended with ${code}: ${stderr}`);
    return stdout;
  }

  const addresses = [...podIps, ...ADDRESSES].filter((ip) => ipv6 || !ip.includes(':'));
  await sh(
    `${ipv6 ? '' : 'echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6;'} exec ip -batch -`,
    [
      'link set lo up',
      ...addresses.map((ip) => `address add ${ip} dev lo${ip.includes(':') ? ' nodad' : ''}`),
    ]
      .map((line) => `${line}\n`)
      .join(''),
  );

  const peer = [process.execPath, join(import.meta.dirname, 'netns-peer.js')];
  const call = lazyCalls(() => start(peer, {}, ['ignore', 'inherit', 'inherit', 'ipc']));
  return { pid, path, start, run, sh, destroy, ...traffic(call) };
}

/** The one capability that is kept lets any UID run a Node or a checkout that lies under /root. */
function becoming(uid: number) {
  const keep = ['--inh-caps=+dac_read_search', '--ambient-caps=+dac_read_search'];
  return uid === 0 ? [] : ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--clear-groups', ...keep];
}

export async function outcomeOf(child: ChildProcess, input = '') {
  child.stdin?.on('error', () => {}).end(input);
  const read = (stream: ChildProcess['stdout']) => (stream ? text(stream) : '');
  const [[code], stdout, stderr] = await Promise.all([
    once(child, 'close'),
    read(child.stdout),
    read(child.stderr),
  ]);
  return { code: code as number | null, stdout, stderr };
}

type Call = <T>(request: string, ...args: unknown[]) => Promise<T>;
type Reply = { id?: number; result?: unknown; error?: string };

function lazyCalls(startPeer: () => ChildProcess): Call {
  const waiting: ((reply: Reply) => void)[] = [];
  let peer: ChildProcess | undefined;
  return <T>(request: string, ...args: unknown[]) =>
    new Promise<T>((resolve, reject) => {
      peer ??= startPeer()
        .on('message', (reply: Reply) => waiting[Number(reply.id)]?.(reply))
        .on('exit', () => {
          for (const settle of waiting) settle({ error: 'the peer process ended' });
        });
      const id = waiting.push(({ result, error }) =>
        error ? reject(new Error(error)) : resolve(result as T),
      );
      peer.send({ id: id - 1, request, args }, (error) => error && reject(error));
    });
}

/** An answer is a server's name, or else `refused`, `reset`, `closed` or `silence`. */
function traffic(call: Call) {
  return {
    /** Answers with its name. Given an `upstream`, it first dials that as `uid` and answers `name>answer`. */
    serve: async (name: string, addresses: readonly string[], { uid = 0, upstream = '' } = {}) => {
      const id = await call<number>('serve', name, addresses, uid, upstream);
      return { stop: () => call<void>('stopServing', id) };
    },

    whoAnswers: (address: string, uid = APP_UID) => call<string>('whoAnswers', address, uid),

    /** A connection that stays open. `ask` sends a byte on it and returns the answer. */
    connect: async (address: string, uid = APP_UID) => {
      const { id, answeredBy } = await call<{ id: number; answeredBy: string }>('connect', address, uid);
      return { answeredBy, ask: () => call<string>('ask', id) };
    },

    /** Connects again and again. `stop` returns how often each answer came. */
    connectInLoop: async (address: string, uid = APP_UID, limit = 2_000_000) => {
      const id = await call<number>('startLoop', address, uid, limit);
      return { stop: () => call<Record<string, number>>('stopLoop', id) };
    },

    /** A connection whose server, on `sink`, reads nothing until it is asked how much it `received`. */
    startUpload: async (address: string, uid: number, sink = address) => {
      const id = await call<number>('startUpload', address, uid, sink);
      return {
        sendAndClose: (bytes: number) => call<void>('sendAndClose', id, bytes),
        received: () => call<number>('received', id),
      };
    },
  };
}
