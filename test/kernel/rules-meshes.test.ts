import test from 'ava';
import { PROXY_UID, VIP } from '../support/netns.ts';
import { redirectOf } from '../support/redirects.ts';
import { BACKEND_NAMES, IPV4_FLAGS, makePod, type Pod, runFewAtOnce } from '../support/rules.ts';

runFewAtOnce(test);

const OTHER_SERVICE = '10.96.0.1:80';

/** Rules in the shape of each mesh's outbound capture. */
const MESHES = {
  'an Istio sidecar': {
    uid: 1337,
    port: 15001,
    rules: `*nat
:ISTIO_OUTPUT -
:ISTIO_REDIRECT -
-A OUTPUT -p tcp -j ISTIO_OUTPUT
-A ISTIO_OUTPUT -s 127.0.0.6/32 -o lo -j RETURN
-A ISTIO_OUTPUT -m owner --uid-owner 1337 -j RETURN
-A ISTIO_OUTPUT -d 127.0.0.1/32 -j RETURN
-A ISTIO_OUTPUT -j ISTIO_REDIRECT
-A ISTIO_REDIRECT -p tcp -j REDIRECT --to-ports 15001`,
  },
  // Node cannot set SO_MARK, so a mangle rule marks the stand-in's packets. Its UID is not excluded.
  'Istio ambient': {
    uid: 4242,
    port: 15001,
    rules: `*mangle
-A OUTPUT -m owner --uid-owner 4242 -j MARK --set-xmark 0x539/0xfff
COMMIT
*nat
:ISTIO_OUTPUT -
-A OUTPUT -j ISTIO_OUTPUT
-A ISTIO_OUTPUT -p tcp -m mark --mark 0x111/0xfff -j ACCEPT
-A ISTIO_OUTPUT ! -d 127.0.0.1/32 -p tcp -m mark ! --mark 0x539/0xfff -j REDIRECT --to-ports 15001`,
  },
  Linkerd: {
    uid: 2102,
    port: 4140,
    rules: `*nat
:PROXY_INIT_OUTPUT -
-A OUTPUT -m comment --comment "to the mesh" -j PROXY_INIT_OUTPUT
-A PROXY_INIT_OUTPUT -m owner --uid-owner 2102 -j RETURN
-A PROXY_INIT_OUTPUT -p tcp -m multiport --dports 4567,4568 -j RETURN
-A PROXY_INIT_OUTPUT -p tcp -j REDIRECT --to-ports 4140`,
  },
  Kuma: {
    uid: 5678,
    port: 15001,
    rules: `*nat
:KUMA_MESH_OUTBOUND -
-I OUTPUT -p udp --dport 53 -j REDIRECT --to-ports 15053
-A OUTPUT -p tcp -j KUMA_MESH_OUTBOUND
-A KUMA_MESH_OUTBOUND -m owner --uid-owner 5678 -j RETURN
-A KUMA_MESH_OUTBOUND -p tcp -j REDIRECT --to-ports 15001`,
  },
};

const rulesOf = async (pod: Pod, flavour: string) =>
  (await pod.sh(`${flavour}-save`)).split('\n').filter((line) => /^-A (?!.*KUBE-DETOUR)/.test(line));

for (const backend of BACKEND_NAMES) {
  for (const flavour of ['iptables-nft', 'iptables-legacy']) {
    for (const isMeshFirst of [true, false]) {
      const winsAlways = backend === 'nftables' || backend === flavour;
      const outcome = winsAlways ? 'we win and nothing loops' : 'a shadow is reported';
      const order = isMeshFirst ? 'before' : 'after';

      for (const [name, { uid, port, rules }] of Object.entries(MESHES)) {
        test(`${backend}: with ${name} installed ${order} in ${flavour}, ${outcome}`, async (t) => {
          const pod = await makePod(t);
          await pod.serve('proxy', ['127.0.0.1:7000'], { uid: PROXY_UID, upstream: VIP });
          await pod.serve('mesh', [`127.0.0.1:${port}`], { uid, upstream: VIP });
          const redirect = redirectOf(
            [VIP],
            '7000',
            name === 'Istio ambient' ? [PROXY_UID] : [PROXY_UID, uid],
          );

          if (!isMeshFirst) await pod.apply(backend, redirect);
          await pod.sh(`${flavour}-restore --noflush`, `${rules}\nCOMMIT\n`);
          const theirs = await rulesOf(pod, flavour);
          if (isMeshFirst) await pod.apply(backend, redirect);

          const answer = await pod.whoAnswers(VIP);
          const { shadows } = await pod.check(backend, redirect);
          t.is(shadows.length === 0, winsAlways, shadows.join());
          t.regex(answer, winsAlways || isMeshFirst ? /^proxy>mesh>apiserver$/ : /^(proxy>)?mesh>apiserver$/);
          t.regex(await pod.whoAnswers(OTHER_SERVICE), /^mesh>/);
          t.deepEqual(await rulesOf(pod, flavour), theirs);
        });
      }
    }
  }

  test(`${backend}: NAT that cannot take an apiserver connection is no shadow`, async (t) => {
    const pod = await makePod(t);
    await pod.sh(`for iptables in iptables-nft iptables-legacy; do
        $iptables -t nat -N DNS
        $iptables -t nat -A DNS -p tcp -j DNAT --to-destination 127.0.0.11:5353
        $iptables -t nat -A OUTPUT -d 127.0.0.11 -j DNS
        $iptables -t nat -A OUTPUT -p udp -j REDIRECT --to-ports 15053
        $iptables -t nat -A OUTPUT -p tcp --dport 80 -j REDIRECT --to-ports 8080
        $iptables -t nat -A OUTPUT -m comment --comment 'no redirect here'
        $iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006
        $iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE
      done
      nft 'table ip late { chain out { type nat hook output priority 0; tcp dport 443 redirect to :1; }; }'
      nft 'table ip polite { chain out { type nat hook output priority -150;
        ip daddr 10.96.0.1 return; meta l4proto tcp redirect to :1; }; }'`);
    t.deepEqual((await pod.apply(backend)).shadows, []);
    t.deepEqual((await pod.check(backend)).shadows, []);
    t.is(await pod.whoAnswers(VIP), 'proxy');
  });
}

for (const rule of [
  'ip daddr 10.96.0.0/12 tcp dport 443 redirect to :6000',
  'ip daddr != 10.0.0.1 tcp dport 400-500 jump capture',
  'ip daddr . tcp dport { 10.96.0.1 . 443 } jump capture',
  'ip daddr . tcp dport vmap @services',
]) {
  test(`an earlier "${rule}" makes apply warn and check fail`, async (t) => {
    const pod = await makePod(t);
    await pod.sh(`nft 'table ip early {
      chain capture { meta l4proto tcp redirect to :6000; }
      map services { type ipv4_addr . inet_service : verdict; elements = { 10.96.0.1 . 443 : jump capture }; }
      chain out { type nat hook output priority -150; ${rule}; }; }'`);
    const applied = await pod.init(IPV4_FLAGS);
    t.is(applied.code, 0);
    t.regex(applied.stderr, /warning: .*shadowed by NAT in ip early out/);
    t.is(await pod.whoAnswers(VIP), 'new proxy');
    t.is((await pod.init(['check', ...IPV4_FLAGS])).code, 1);
  });
}

test('wait is not fooled by a mesh that accepts every connection', async (t) => {
  const pod = await makePod(t);
  await pod.sh('iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 6000');
  t.is((await pod.init(['wait', '--timeout=50ms'])).code, 1);
  await pod.apply('auto');
  t.is((await pod.init(['wait'])).code, 0);
});
