import test from 'ava';
import { makeNetns, PROXY_UID, VIP, VIP6 } from '../support/netns.ts';

for (const userNamespace of [false, true]) {
  test(`the kernel sees a test client's UID ${userNamespace ? 'with' : 'without'} a user namespace`, async (t) => {
    const pod = await makeNetns(t, { userNamespace });
    await pod.serve('apiserver', [VIP, VIP6]);
    await pod.sh(`nft 'table inet test { chain out { type filter hook output priority 0;
      meta skuid ${PROXY_UID} tcp dport 443 reject with tcp reset; }; }'`);
    const answers = [pod.whoAnswers(VIP), pod.whoAnswers(VIP, PROXY_UID), pod.whoAnswers(VIP6, 0)];
    t.deepEqual(await Promise.all(answers), ['apiserver', 'refused', 'apiserver']);
    t.is((await pod.run(['id', '-u'], { uid: 7 })).stdout, '7\n');
    t.is(await (await pod.connect(VIP)).ask(), 'apiserver');
    t.deepEqual(Object.keys(await (await pod.connectInLoop(VIP)).stop()), ['apiserver']);
  });
}
