import { join } from 'node:path';
import test from 'ava';
import { makeSandbox, reported, runPod } from '../support/agent/running-pod.ts';
import { agentPod, startTestNode } from '../support/agent/test-node.ts';
import { VIP } from '../support/netns.ts';
import { startNriRuntime } from '../support/nri-runtime.ts';
import { eventually } from '../support/wait.ts';

// The runtime is scripted here, for the cases that need CRI-O or exact timing. test/cluster/nri.test.ts has containerd.

async function nodeWithNri(t, options?) {
  const node = await startTestNode(t);
  const runtime = await startNriRuntime(join(node.folder, 'nri.sock'), { announceWith: 'RunPodSandbox' });
  t.teardown(() => runtime.stop());
  const agent = await node.startAgent(options?.(node));
  await runtime.plugin();

  /** As CRI-O makes it: a bind mount, with no process and no IP in the Pod yet. */
  async function newSandbox(pod) {
    const sandbox = await makeSandbox(t, node, pod);
    const netnsPath = `/var/run/netns/${pod.metadata.uid}`;
    node.run(
      'sh',
      '-c',
      `mkdir -p /run/netns; touch ${netnsPath}; mount --bind ${sandbox.pause.pathOnNode()} ${netnsPath}`,
    );
    await sandbox.pause.stop();
    pod.status = { phase: 'Pending' };
    const annotations = JSON.parse(JSON.stringify(pod.metadata.annotations ?? {}));
    return { ...sandbox, announce: () => runtime.runSandbox({ ...pod.metadata, annotations, netnsPath }) };
  }
  return { node, agent, newSandbox };
}

test('the rules are there when the runtime gets its answer, though the watch has not brought the Pod', async (t) => {
  const { node, agent, newSandbox } = await nodeWithNri(t);
  const pod = agentPod();
  const { announce, whoAnswers, sh, answers } = await newSandbox(pod);
  node.api.set({ isWatchSilent: true });
  node.api.put('pods', pod);
  await eventually('an answer in time', () => announce().then(() => true));
  t.is(await whoAnswers(VIP), 'proxy');
  t.is(await agent.metric('kube_detour_nri_active'), 1);
  await sh('nft flush ruleset');
  await answers('proxy');
});

test('with the apiserver away, the Pod comes from the checkpoint, and an unknown one is held back', async (t) => {
  const { node, agent, newSandbox } = await nodeWithNri(t);
  const [known, unknown] = [agentPod(), agentPod()];
  const [first, second] = [await newSandbox(known), await newSandbox(unknown)];
  node.api.put('pods', known);
  await agent.logged(/no network namespace/);
  await agent.stop();
  node.api.set({ isDown: true });
  await node.launchAgent().logged(/NRI is active/);
  await eventually('an answer in time', () => first.announce().then(() => true));
  t.is(await first.whoAnswers(VIP), 'proxy');
  await t.throwsAsync(second.announce(), { message: /holds this pod back.*the Pod cannot be read/ });
});

test('a pod with a bad annotation is held back, and one that must run its init containers first is not', async (t) => {
  const { node, newSandbox } = await nodeWithNri(t);
  const [bad, waiting] = [agentPod({ 'proxy-address': '70000' }), agentPod()];
  waiting.spec.initContainers = [{ name: 'migrate' }];
  const [first, second] = [await newSandbox(bad), await newSandbox(waiting)];
  for (const pod of [bad, waiting]) node.api.put('pods', pod);
  await t.throwsAsync(first.announce(), { message: /InvalidAnnotation: .*"70000" is not a port/ });
  await second.announce();
  t.is(await second.whoAnswers(VIP), 'apiserver');
});

test('a hung nft holds back a pod that opted in, but not one that allPods selects', async (t) => {
  const { node, newSandbox } = await nodeWithNri(t, ({ withNftShim }) => ({
    settings: { allPods: { profile: 'yurthub' } },
    env: withNftShim('exec sleep 600'),
  }));
  const [optedIn, selected] = [agentPod(), agentPod()];
  selected.metadata.annotations = undefined;
  const [first, second] = [await newSandbox(optedIn), await newSandbox(selected)];
  for (const pod of [optedIn, selected]) node.api.put('pods', pod);
  await t.throwsAsync(first.announce(), { message: /holds this pod back.*took over/ });
  await t.notThrowsAsync(second.announce());
});

test("the sandbox that the runtime names beats an old one that still has the Pod's IP", async (t) => {
  const { node, newSandbox } = await nodeWithNri(t);
  const { pod } = await runPod(t, node);
  await reported(pod, 'Redirected');
  const { announce, whoAnswers } = await newSandbox({ ...pod, status: { podIPs: [{ ip: '10.244.200.1' }] } });
  await eventually('an answer in time', () => announce().then(() => true));
  t.is(await whoAnswers(VIP), 'proxy');
});
