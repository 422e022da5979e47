import test from 'ava';
import { apiserver, clientPod, images, useCluster } from '../support/cluster/index.ts';

const { cluster, namespaceFor } = useCluster(test);

test('kubectl in a pod reaches the apiserver through its VIP', async (t) => {
  const namespace = await namespaceFor(t);
  await namespace.startPod(clientPod('client'));
  t.regex(
    await namespace.exec('client', ['kubectl', 'auth', 'whoami']),
    new RegExp(`serviceaccount:${namespace.name}:default`),
  );
  t.is(await namespace.exec('client', ['printenv', 'KUBERNETES_SERVICE_HOST']), `${apiserver.vip}\n`);
});

test('the image runs both programs as a user other than root, and holds the netfilter tools', async (t) => {
  const namespace = await namespaceFor(t);
  await namespace.apply(
    clientPod('product', {
      app: { image: images.product, command: ['sleep', 'infinity'], securityContext: { runAsNonRoot: true } },
    }),
  );
  await namespace.waitForPod('product');
  const programs = ['kube-detour', 'nft', 'iptables-nft', 'iptables-legacy', 'nsenter'];
  const script = `${programs.map((program) => `${program} --version`).join(' && ')} && kube-detour-init --help`;
  t.regex(await namespace.exec('product', ['sh', '-c', script]), /\(legacy\)/);
  t.regex(
    await namespace.exec('product', ['node', '-p', "require('/opt/kube-detour/node_modules/koffi').version"]),
    /^3\./,
  );
});

test("a command can enter a pod's network namespace from its node", async (t) => {
  const namespace = await namespaceFor(t);
  const pod = await namespace.startPod(clientPod('idle', { app: { image: images.busybox } }));
  t.true((await namespace.inNetns('idle', ['ip', 'address'])).includes(`inet ${pod.status.podIP}/`));
});

test("a service account's kubeconfig has only that account's rights", async (t) => {
  const namespace = await namespaceFor(t);
  const KUBECONFIG = await namespace.kubeconfigFor('default');
  const { stderr } = await cluster.node.attempt(['kubectl', 'get', 'nodes'], { env: { KUBECONFIG } });
  t.regex(stderr, new RegExp(`serviceaccount:${namespace.name}:default" cannot list`));
});
