import { existsSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ExecutionContext, TestFn } from 'ava';
import PQueue from 'p-queue';
import type { BackendChoice } from '../../lib/rules/backend.ts';
import { searchPath } from '../../lib/rules/exec.ts';
import { lacksLegacyTables, type Netns, netnsAt } from '../../lib/rules/netns.ts';
import { applyRedirect, checkRedirect, removeRedirect } from '../../lib/rules/operations.ts';
import { BACKENDS, surveyNamespace } from '../../lib/rules/survey.ts';
import { APP_UID, makeNetns, type NetnsOptions, PROXY_UID, type RunOptions, VIP, VIP6 } from './netns.ts';
import { redirectOf } from './redirects.ts';
import { scratchFolder } from './scratch-folder.ts';
import { repository } from './tools.ts';

export const BACKEND_NAMES = BACKENDS.map(({ name }) => name);
export const INIT = [process.execPath, join(repository, 'dist/kube-detour-init.cjs')];

export const DUAL_STACK = redirectOf([VIP, VIP6], '5443', [PROXY_UID]);
export const IPV4_FLAGS = ['--proxy-address=5443', `--exclude-uids=${PROXY_UID}`, `--apiserver=${VIP}`];
export const DUAL_STACK_FLAGS = [...IPV4_FLAGS, `--apiserver=${VIP6}`];

/** What `answers` gives with DUAL_STACK in place, and with no rules. */
export const REDIRECTED = { app: ['proxy', 'proxy'], excluded: ['apiserver', 'apiserver'] };
export const DIRECT = { app: ['apiserver', 'apiserver'], excluded: ['apiserver', 'apiserver'] };

/** A file's tests would all start at once, and starve each other's programs past their deadline. */
export function runFewAtOnce(test: TestFn, concurrency = 4) {
  const queue = new PQueue({ concurrency });
  const releases = new WeakMap<object, () => void>();
  test.beforeEach(
    (t) =>
      new Promise<void>((begin) => {
        void queue.add(
          () =>
            new Promise<void>((release) => {
              releases.set(t.context as object, release);
              begin();
            }),
        );
      }),
  );
  test.afterEach.always((t) => releases.get(t.context as object)?.());
}

export type Pod = Awaited<ReturnType<typeof makePod>>;

/** A namespace with an `apiserver` on the VIPs, a `proxy` on port 5443 and a `new proxy` on 6000. */
export async function makePod(t: ExecutionContext, options: NetnsOptions = {}) {
  const pod = await makeNetns(t, options);
  const usable = (addresses: string[]) => addresses.slice(0, options.ipv6 === false ? 1 : 2);
  await pod.serve('apiserver', usable([VIP, VIP6]));
  await pod.serve('proxy', usable(['127.0.0.1:5443', '[::1]:5443']));
  await pod.serve('new proxy', usable(['127.0.0.1:6000', '[::1]:6000']));
  const netns: Netns = {
    ...netnsAt(pod.path),
    lacksLegacyTables: (family) => lacksLegacyTables(`/proc/${pod.pid}`, family),
  };
  const bothFamilies = (uid: number) => Promise.all([VIP, VIP6].map((vip) => pod.whoAnswers(vip, uid)));
  return {
    ...pod,
    netns,

    // From outside, in this process, as the agent does.
    apply: async (backend: BackendChoice, redirect = DUAL_STACK) =>
      applyRedirect(netns, await surveyNamespace(netns), redirect, backend),
    check: async (backend: BackendChoice, redirect = DUAL_STACK) =>
      checkRedirect(await surveyNamespace(netns), redirect, backend),
    remove: async () => removeRedirect(netns, await surveyNamespace(netns)),

    /** The built program, from inside. `via` is a command that runs it. */
    init: (args: readonly string[], { via = [], ...how }: RunOptions & { via?: readonly string[] } = {}) =>
      pod.run([...via, ...INIT, ...args], how),

    answers: async (excluded = PROXY_UID) => ({
      app: await bothFamilies(APP_UID),
      excluded: await bothFamilies(excluded),
    }),

    /** Every rule of every backend. */
    listing: () =>
      pod.sh(`nft --stateless list ruleset
        { iptables-legacy-save; ip6tables-legacy-save; } | sed -E '/^#/d; s/ \\[[0-9:]+\\]$//'`),
  };
}

const PROGRAMS = ['iptables-nft', 'ip6tables-nft', 'iptables-legacy', 'ip6tables-legacy']
  .flatMap((name) => [`${name}-save`, `${name}-restore`])
  .concat('nft');

/**
 * A `via` for `init`, whose PATH has only the rule programs. Those that match are left out, or replaced by a
 * shell script in which `$real` is the true program.
 */
export function replacing(t: ExecutionContext, names: RegExp, script?: string) {
  const folder = join(scratchFolder(t), 'bin');
  const path = `${searchPath(process.env.PATH)}:/usr/sbin:/sbin`;
  mkdirSync(folder);
  for (const name of PROGRAMS) {
    const real = path
      .split(':')
      .map((place) => join(place, name))
      .find(existsSync);
    symlinkSync(String(real), join(folder, name));
    if (names.test(name)) rmSync(join(folder, name));
    if (names.test(name) && script !== undefined) {
      writeFileSync(join(folder, name), `#!/bin/sh\nPATH='${path}' real='${real}'\n${script}\n`, {
        mode: 0o755,
      });
    }
  }
  return ['env', `PATH=${folder}`];
}

/** A `via` for `init` that gives it mounts of its own, as this script makes them. */
export const mounting = (script: string) => [
  // mount is set-UID, and in a test's user namespace its owner is not root.
  ...'setpriv --no-new-privs unshare --mount'.split(' '),
  'sh',
  '-ec',
  `${script}; exec "$@"`,
  'sh',
];
