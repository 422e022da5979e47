import type { Observation } from '../lib/policy/decision.ts';
import { type Pod, statusesOf } from '../lib/policy/pod.ts';
import type { Uid } from '../lib/rules/uid.ts';
import { firstProcesses, type PodProcess, uidOfProcess } from './processes.ts';

/** Which containers run, and as whom. */
export function observeProcesses(
  pod: Pod,
  processes: readonly PodProcess[],
): Pick<Observation, 'containers' | 'uids'> {
  const names = new Map(
    statusesOf(pod).map(({ name, containerID }) => [containerID?.split('://').at(-1), name]),
  );
  const containers = new Map<string, Uid>();
  const uids: Uid[] = [];
  for (const { pid, containerId } of firstProcesses(processes)) {
    const uid = uidOfProcess(pid);
    if (uid === undefined) continue;
    uids.push(uid);
    const name = names.get(containerId);
    if (name !== undefined) containers.set(name, uid);
  }
  return { containers, uids };
}
