// What every backend must do. No test here knows which one it is given.
import test from 'ava';
import fc from 'fast-check';
import { applyRedirect } from '../../lib/rules/operations.ts';
import { MAX_APISERVERS, MAX_EXCLUDED_UIDS } from '../../lib/rules/redirect.ts';
import { heldRedirect, surveyNamespace } from '../../lib/rules/survey.ts';
import { APP_UID, ENDPOINT, NODE_IP, NODE_IP6, outcomeOf, PROXY_UID, VIP, VIP6 } from '../support/netns.ts';
import { anyRedirect, asSets, redirectOf } from '../support/redirects.ts';
import {
  BACKEND_NAMES,
  DIRECT,
  DUAL_STACK,
  DUAL_STACK_FLAGS,
  INIT,
  IPV4_FLAGS,
  makePod,
  mounting,
  REDIRECTED,
  runFewAtOnce,
} from '../support/rules.ts';

runFewAtOnce(test);

for (const backend of BACKEND_NAMES) {
  const flags = [...DUAL_STACK_FLAGS, `--backend=${backend}`];

  test(`${backend}: exactly the listed addresses are redirected, in either family or both`, async (t) => {
    const pod = await makePod(t);
    const others = ['10.96.0.1:444', '[fd00:96::1]:444', '192.0.2.10:443'];
    await pod.serve('apiserver', [ENDPOINT, ...others]);
    const all = [VIP, VIP6, ENDPOINT, ...others];
    for (const listed of [[VIP], [VIP6], [VIP, VIP6, ENDPOINT], [ENDPOINT]]) {
      await pod.apply(backend, redirectOf(listed, '5443', [PROXY_UID]));
      for (const address of all) {
        t.is(await pod.whoAnswers(address), listed.includes(address) ? 'proxy' : 'apiserver', address);
        t.is(await pod.whoAnswers(address, PROXY_UID), 'apiserver', address);
      }
    }
  });

  test(`${backend}: a node-local proxy needs no excluded UID, and a proxy that is down refuses`, async (t) => {
    const pod = await makePod(t);
    const proxy = await pod.serve('hub', [`${NODE_IP}:10268`, `[${NODE_IP6}]:10268`]);
    await pod.apply(backend, redirectOf([VIP, VIP6], 'node:10268'));
    t.deepEqual(await pod.answers(0), { app: ['hub', 'hub'], excluded: ['hub', 'hub'] });
    await proxy.stop();
    t.deepEqual((await pod.answers()).app, ['refused', 'refused']);
    await pod.apply(backend, redirectOf([VIP, VIP6], '7000', [PROXY_UID]));
    t.deepEqual(await pod.answers(), { ...REDIRECTED, app: ['refused', 'refused'] });
  });

  test(`${backend}: UIDs over the whole 32-bit range are excluded, and their neighbours are not`, async (t) => {
    const pod = await makePod(t);
    const uids = [0, 65534, 1_000_660_000, 2 ** 31, 2 ** 32 - 2];
    await pod.apply(backend, redirectOf([VIP, VIP6], '5443', uids));
    for (const uid of uids) t.deepEqual(await pod.answers(uid), REDIRECTED, `UID ${uid}`);
    for (const uid of [1, 65535, 2 ** 31 - 1, 2 ** 32 - 3]) t.is(await pod.whoAnswers(VIP, uid), 'proxy');
  });

  test(`${backend}: the longest lists fit, even in a user namespace`, async (t) => {
    const pod = await makePod(t, { userNamespace: true });
    const long = (index: number) => `[fd00:1111:2222:3333:4444:5555:6666:${8000 + index}]:65535`;
    const apiservers = Array.from({ length: MAX_APISERVERS - 2 }, (_, index) => long(index));
    const uids = Array.from({ length: MAX_EXCLUDED_UIDS - 1 }, (_, index) => 60_000 + index);
    const more = [...flags, `--apiserver=${apiservers.join()}`, `--exclude-uids=${uids.join()}`];
    const via = mounting('mount -t tmpfs none /run');
    t.like(await pod.init(more, { via }), { code: 0, stderr: '' });
    t.like(await pod.init(['check', ...more], { via }), { code: 0, stderr: '' });
    t.deepEqual(await pod.answers(), REDIRECTED);
  });

  test(`${backend}: a second run keeps the backend and writes nothing`, async (t) => {
    const pod = await makePod(t);
    await pod.apply(backend);
    const survey = await surveyNamespace(pod.netns);
    const run = async (program: string) => t.fail(`ran ${program}`);
    t.like(await applyRedirect({ ...pod.netns, run }, survey, DUAL_STACK, 'auto'), { backend, changes: [] });
    t.deepEqual(await pod.check('auto'), { backend, differences: [], shadows: [] });
  });

  test(`${backend}: iptables-save shows the redirect, and removal is complete and repeatable`, async (t) => {
    const pod = await makePod(t);
    await pod.apply(backend);
    const saved = await pod.sh('for f in ip ip6; do ${f}tables-nft-save; ${f}tables-legacy-save; done');
    t.regex(saved, /^-A KUBE-DETOUR.*10\.96\.0\.1.*127\.0\.0\.1:5443/m);
    t.regex(saved, /^-A KUBE-DETOUR.*fd00:96::1.*\[::1\]:5443/m);
    t.deepEqual((await pod.remove()).removed, [backend]);
    t.deepEqual((await pod.remove()).removed, []);
    t.notRegex(await pod.listing(), /detour/i);
    t.deepEqual(await pod.answers(), DIRECT);
  });

  test(`${backend}: what is applied is read back`, async (t) => {
    const pod = await makePod(t);
    const property = fc.asyncProperty(anyRedirect, async (redirect) => {
      await pod.apply(backend, redirect);
      const survey = await surveyNamespace(pod.netns);
      t.deepEqual(asSets(heldRedirect(survey)), asSets(redirect));
      t.deepEqual((await applyRedirect(pod.netns, survey, redirect, backend)).changes, []);
    });
    await fc.assert(property, { seed: 1359, numRuns: 12 });
  });

  test(`${backend}: older direct flows are reset, and the proxy's and redirected ones go on`, async (t) => {
    const pod = await makePod(t);
    const open = (uid: number) => Promise.all([VIP, VIP6].map((vip) => pod.connect(vip, uid)));
    const ask = (flows: Awaited<ReturnType<typeof open>>) => Promise.all(flows.map((flow) => flow.ask()));
    // Conntrack first meets these flows midway.
    const [direct, upstream] = [await open(APP_UID), await open(PROXY_UID)];
    await pod.apply(backend);
    t.deepEqual(await ask(direct), ['reset', 'reset']);
    const redirected = await open(APP_UID);

    // It knows this one from its start.
    await pod.serve('apiserver', [ENDPOINT]);
    const tracked = await pod.connect(ENDPOINT);
    await pod.apply(backend, redirectOf([VIP, VIP6, ENDPOINT], '6000', [PROXY_UID]));
    t.is(await tracked.ask(), 'reset');
    t.deepEqual(await ask(upstream), ['apiserver', 'apiserver']);
    t.deepEqual(await ask(redirected), ['proxy', 'proxy']);
    t.is(await pod.whoAnswers(VIP), 'new proxy');
  });

  test(`${backend}: what the proxy or the app sent before close() all arrives`, async (t) => {
    const pod = await makePod(t);
    const bytes = 500_000; // More than the receiver's window, so that the closed socket must send the rest.
    const older = await pod.startUpload(ENDPOINT, PROXY_UID);
    await pod.apply(backend, redirectOf([ENDPOINT], '7000', [PROXY_UID]));
    const newer = await pod.startUpload(ENDPOINT, PROXY_UID);
    const redirected = await pod.startUpload(ENDPOINT, APP_UID, '127.0.0.1:7000');
    for (const upload of [older, newer, redirected]) {
      await upload.sendAndClose(bytes);
      t.is(await upload.received(), bytes);
    }
  });

  test(`${backend}: an unprivileged wait returns once the rules are live, even for IPv6 alone`, async (t) => {
    const pod = await makePod(t);
    const waiting = outcomeOf(pod.start([...INIT, 'wait'], { uid: 65532 }));
    t.is((await pod.init(['wait', '--timeout=50ms'], { uid: 65532 })).code, 1);
    await pod.apply(backend, redirectOf([VIP6], '5443', [PROXY_UID]));
    t.like(await waiting, { code: 0, stderr: '' });
  });

  test(`${backend}: in a user namespace the pod's UID is excluded, from inside and from outside`, async (t) => {
    const pod = await makePod(t, { userNamespace: true });
    const via = mounting('mount -t tmpfs none /run');
    await pod.apply(backend);
    t.deepEqual(await pod.answers(), REDIRECTED);
    t.like(await pod.init(['check', ...flags], { via }), { code: 0, stderr: '' });
    await pod.remove();
    t.deepEqual(await pod.answers(), DIRECT);

    t.like(await pod.init(flags, { via }), { code: 0, stderr: '' });
    t.deepEqual(await pod.answers(), REDIRECTED);
    t.deepEqual((await pod.check(backend)).differences, []);
  });

  test(`${backend}: with IPv6 off and a read-only root, IPv4 works and IPv6 is not touched`, async (t) => {
    const pod = await makePod(t, { ipv6: false });
    const via = mounting('mount -t tmpfs -o ro none /run; mount -o remount,bind,ro /');
    t.like(await pod.init([...IPV4_FLAGS, `--backend=${backend}`], { via }), { code: 0, stderr: '' });
    t.is(await pod.whoAnswers(VIP), 'proxy');
    t.is(await pod.sh('ip6tables-legacy-save; ip6tables-nft-save'), '');
  });

  test(`${backend}: a namespace with the kubelet's chains is refused and left alone`, async (t) => {
    for (const sign of [
      'iptables-nft -t mangle -N KUBE-KUBELET-CANARY',
      'iptables-legacy -t nat -N KUBE-SERVICES',
      'nft add table ip kube-proxy; nft add chain ip kube-proxy services',
    ]) {
      const pod = await makePod(t);
      await pod.sh(sign);
      const before = await pod.listing();
      await t.throwsAsync(pod.apply(backend), { message: /a node's network namespace.*hostNetwork/ });
      t.is(await pod.listing(), before);
    }
  });
}
