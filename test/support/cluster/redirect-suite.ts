import type { TestFn } from 'ava';
import { eventually } from '../wait.ts';
import { API_ENDPOINT, answered, podWithProxy, reported, whoAnswers } from './answers.ts';
import { clientPod } from './pod.ts';
import { images } from './settings.ts';
import type { useCluster } from './use-cluster.ts';

/**
 * The main job, which runs once for each mode of kube-proxy. It must come first in its file, as it installs the
 * chart and labels the node.
 */
export function redirectSuite(
  test: TestFn,
  { cluster, namespaceFor }: ReturnType<typeof useCluster>,
  values: object,
) {
  const title = (text: string) => `${text} (kube-proxy in ${cluster.settings.proxyMode} mode)`;

  test.serial(
    title('agent mode does nothing on an unlabelled node, and works once it is labelled'),
    async (t) => {
      await cluster.installChart({ webhook: { enabled: false }, ...values });
      const namespace = await namespaceFor(t);
      await namespace.startPod(podWithProxy('app'));
      t.is(await whoAnswers(namespace, 'app'), 'apiserver');
      t.is(await namespace.inNetns('app', ['nft', 'list', 'ruleset']), '');
      await cluster.enableNode();
      t.is((await reported(namespace, 'app', 'Redirected')).status, 'True');
      t.is(await whoAnswers(namespace, 'app'), 'proxy');
    },
  );

  test.serial(
    title("only an annotated pod's app is redirected, and only on the apiserver's ports"),
    async (t) => {
      const namespace = await namespaceFor(t);
      const host = podWithProxy('host', {}, { spec: { hostNetwork: true } });
      const bad = podWithProxy('bad', { 'proxy-address': '70000' });
      await namespace.create(bad);
      await Promise.all(
        [podWithProxy('app'), clientPod('plain'), host].map((pod) => namespace.startPod(pod)),
      );
      await answered(namespace, 'app', 'proxy');
      t.is(await whoAnswers(namespace, 'app', { address: API_ENDPOINT }), 'proxy');
      t.is(await whoAnswers(namespace, 'app', { container: 'proxy' }), 'apiserver');
      t.is(await whoAnswers(namespace, 'app', { address: '10.200.0.1:15446/healthz' }), 'ok');
      t.is(await whoAnswers(namespace, 'plain'), 'apiserver');
      t.regex(await namespace.inNetns('app', ['iptables-save']), /10\.96\.0\.1:443 -> 127\.0\.0\.1:5443/);
      t.regex((await reported(namespace, 'bad', 'InvalidAnnotation')).message, /"70000" is not a port/);

      await reported(namespace, 'host', 'HostNetwork');
      t.is(await whoAnswers(namespace, 'host'), 'apiserver');
      t.notRegex(
        await cluster.node.run(['sh', '-c', 'nft list ruleset; iptables-legacy-save']),
        /inet kube-detour|KUBE-DETOUR/,
      );
    },
  );

  test.serial(
    title("unmodified kubectl gets the apiserver's answer through the built-in proxy"),
    async (t) => {
      const namespace = await namespaceFor(t);
      const pod = podWithProxy('app');
      Object.assign(pod.spec.containers[1] ?? {}, {
        image: images.product,
        command: ['kube-detour', 'proxy'],
      });
      await namespace.startPod(pod);
      await reported(namespace, 'app', 'Redirected');
      const whoami = ['kubectl', 'auth', 'whoami', '--output=jsonpath={.status.userInfo.username}'];
      const user = await eventually('the proxy to listen', () =>
        namespace.exec('app', whoami, { container: 'app' }),
      );
      t.is(user, `system:serviceaccount:${namespace.name}:default`);
      await eventually("the proxy's log", async () =>
        /"msg":"connection"/.test(await namespace.logs('app', 'proxy')),
      );
    },
  );
}
