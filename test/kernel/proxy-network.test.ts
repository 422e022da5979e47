import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import test, { type ExecutionContext } from 'ava';
import { spawnProxy } from '../support/proxy-process.ts';
import { identityFor, terminateFlags } from '../support/tls-apiserver.ts';

// npm puts its own programs first, and ava brings one that is also called nft.
const PATH = '/usr/sbin:/usr/bin:/sbin:/bin';
const POD = { KUBERNETES_SERVICE_HOST: '10.96.0.1', KUBERNETES_SERVICE_PORT: '443' };

/** A network namespace with nothing but loopback, which also holds the apiserver's address. */
async function namespace(t: ExecutionContext, setUp = 'true') {
  const script = `ip link set lo up && ip address add 10.96.0.1/32 dev lo && ${setUp} && echo ready && exec cat`;
  const holder = spawn('unshare', ['--net', 'sh', '-c', script], { stdio: ['pipe', 'pipe', 'inherit'] });
  t.teardown(() => void holder.kill());
  await once(holder.stdout, 'data');
  const enter = ['--net', `--target=${holder.pid}`];
  return {
    prefix: ['nsenter', ...enter],
    nft: (input: string) => execFileSync('nsenter', [...enter, 'nft', '-f', '-'], { input, env: { PATH } }),
    curl: async (...args: string[]) =>
      (await promisify(execFile)('nsenter', [...enter, 'curl', '-sSg', '--noproxy', '*', ...args])).stdout,
  };
}

for (const mode of ['passthrough', 'terminate']) {
  test(`${mode}: a proxy that is redirected to itself names its UID and the cure, and does not spin`, async (t) => {
    const { prefix, nft, curl } = await namespace(t);
    nft(`table ip wrong {
      chain output {
        type nat hook output priority -101
        meta skuid != 1234 ip daddr 10.96.0.1 tcp dport 443 dnat to 127.0.0.1:5443
      }
    }`);
    const { flags, caFile } = await terminateFlags(t, (await identityFor('10.96.0.1')).ca);
    const proxy = spawnProxy(t, mode === 'terminate' ? flags : [], { prefix, env: POD });
    await proxy.listening();

    const answer = await curl('--cacert', caFile, 'https://10.96.0.1/version').catch(String);
    t.regex(answer, mode === 'terminate' ? /"kind":"Status".*exclude its UID, 0/ : /reset by peer/);
    const line = await proxy.logged('redirected back to it');
    t.like(line, { level: 'error', uid: 0, upstream: '10.96.0.1:443' });
    t.regex(String(line.msg), /--exclude-uids/);
    const metrics = await curl('http://127.0.0.1:15445/metrics');
    t.regex(metrics, /^kube_detour_proxy_loops_total 1$/m);
    t.regex(metrics, /^kube_detour_proxy_connections_total 2$/m);
  });
}

test('a bare port means both loopback addresses, or the one that the pod has', async (t) => {
  const listening = async (setUp?: string) => {
    const { prefix } = await namespace(t, setUp);
    return (await spawnProxy(t, [], { prefix, env: POD }).listening()).listen;
  };
  t.deepEqual(await listening(), ['127.0.0.1:5443', '[::1]:5443']);
  t.deepEqual(await listening('ip address delete ::1/128 dev lo'), ['127.0.0.1:5443']);
});

test('when the app has the default metrics port, the proxy warns and carries on', async (t) => {
  const { prefix } = await namespace(t);
  await spawnProxy(t, ['--listen=0.0.0.0:15445', '--metrics-address=off'], { prefix, env: POD }).listening();
  const proxy = spawnProxy(t, [], { prefix, env: POD });
  await proxy.listening();
  t.like(await proxy.logged('without metrics'), { level: 'warn' });
});
