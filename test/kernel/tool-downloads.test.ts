// A loopback server stands in for the makers' release sites, and tiny scripts for their programs.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import test, { type ExecutionContext } from 'ava';
import { Command } from '../support/cluster/command.ts';
import { repository } from '../support/tools.ts';

const basics = 'awk bash chmod curl dirname dpkg flock gzip ln mkdir realpath rm sha256sum tar touch';
const program = '#!/bin/sh\necho downloaded\n';
const sha256 = (content: string | Buffer) => createHash('sha256').update(content).digest('hex');

function archive(folder: string, member: string) {
  mkdirSync(dirname(join(folder, member)), { recursive: true });
  writeFileSync(join(folder, member), program, { mode: 0o755 });
  return execFileSync('tar', ['-C', folder, '-cz', member]);
}

/** A machine with no Kubernetes, Helm, Node or micromamba on PATH. */
async function bareMachine(t: ExecutionContext) {
  const folder = mkdtempSync(join(tmpdir(), 'kube-detour-tools.'));
  t.teardown(() => rmSync(folder, { recursive: true }));
  for (const name of basics.split(' ')) symlinkSync(`/usr/bin/${name}`, join(folder, name));
  const files: Record<string, string | Buffer> = {
    k8s: program,
    helm: archive(folder, 'linux/helm'),
    node: archive(folder, 'node-v24/bin/node'),
  };
  const site = { corrupt: false, downloads: [] as string[] };

  const server = createServer(({ url = '' }, response) => {
    const content = files[url.split('/')[1] ?? ''] ?? '';
    if (url.endsWith('.sha256')) return response.end(sha256(content));
    if (/sha256sum$|SHASUMS256.txt$/.test(url))
      return response.end(`${sha256('')}  other.tar.gz\n${sha256(content)}  ${site.downloads.at(-1)}\n`);
    site.downloads.push(basename(url));
    return response.end(site.corrupt ? 'cut short' : content);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => void server.close());

  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = {
    PATH: folder,
    TOOL_CACHE: join(folder, 'cache'),
    KUBERNETES_RELEASES: `${origin}/k8s`,
    HELM_RELEASES: `${origin}/helm`,
    NODE_RELEASES: `${origin}/node`,
  };
  const install = (...groups: string[]) =>
    new Command([join(repository, 'test/support/tools.sh'), ...groups], { env });
  return { site, install, cached: (name: string) => join(folder, 'cache/bin', name) };
}

test('set-ups that run at once download each release once', async (t) => {
  const { site, install, cached } = await bareMachine(t);
  await Promise.all([1, 2].map(() => install('kubernetes', 'helm', 'node24').output()));
  for (const name of ['kubelet', 'kubectl', 'helm', 'node24'])
    t.is(execFileSync(cached(name), { encoding: 'utf8' }), 'downloaded\n');
  t.deepEqual(site.downloads, [...new Set(site.downloads)]);
});

test('a download that fails its checksum is not used, and the next set-up tries again', async (t) => {
  const { site, install, cached } = await bareMachine(t);
  site.corrupt = true;
  await t.throwsAsync(install('kubernetes').output(), { message: /does not match its checksum/ });
  t.false(existsSync(cached('kube-apiserver')));
  site.corrupt = false;
  await install('kubernetes').output();
  t.true(existsSync(cached('kube-apiserver')));
});
