import type { Logger } from '../lib/log.ts';
import { type ClusterFacts, type Decision, decide } from '../lib/policy/decision.ts';
import { intentOf } from '../lib/policy/intent.ts';
import { type Pod, runtimeUid } from '../lib/policy/pod.ts';
import { isVerdict, REASONS, type Reason, type Verdict } from '../lib/policy/reasons.ts';
import type { Settings } from '../lib/policy/settings.ts';
import type { Endpoint } from '../lib/rules/endpoint.ts';
import { messageOf } from '../lib/rules/errors.ts';
import { removeRules, type Site } from './enforcer.ts';
import { type Goal, keepRules, type Repair } from './keeper.ts';
import type { OpenNamespace } from './kernel/namespace.ts';
import { observeProcesses } from './observation.ts';
import type { ProcessIndex } from './processes.ts';
import { findSandbox } from './sandbox.ts';
import { nameOf, type TrackedPod } from './tracked-pod.ts';
import type { Again } from './work-queue.ts';

// One pass over one pod: find its sandbox, ask lib/policy, and make the kernel agree.

export interface Node {
  readonly settings: Settings;
  readonly log: Logger;
  readonly open: OpenNamespace;
  readonly processes: ProcessIndex;
  /** Asks to hear of commits in the pod's namespace. */
  listen(tracked: TrackedPod, nsid: number): void;
  /** Whether the apiserver confirms the Pod's annotations. */
  isCurrent(pod: Pod): Promise<boolean>;
}

export interface Outcome {
  /** Undefined for a pod that kube-detour leaves alone. */
  readonly verdict: Verdict | undefined;
  readonly repair?: Repair;
  readonly again: Again;
}

/** For these pods there is no namespace that could ever hold rules. */
const NO_NAMESPACE: readonly Reason[] = ['HostNetwork', 'UnsupportedRuntime', 'KubeconfigMode'];

export async function reconcile(node: Node, tracked: TrackedPod, facts: ClusterFacts): Promise<Outcome> {
  const glance = decide(tracked.pod, node.settings, facts);
  if (glance.kind === 'ignore') {
    // A list comes from a cache, which can be older than the annotations that the rules were written for.
    const isInDoubt = agentOwnsRules(tracked, node.settings) && !(await node.isCurrent(tracked.pod));
    return isInDoubt ? { verdict: tracked.verdict, again: 'retry' } : withdraw(node, tracked, undefined);
  }
  const held = glance.kind === 'hold' ? glance.verdict : undefined;
  if (held && (tracked.pod.spec.hostNetwork || NO_NAMESPACE.includes(held.reason)))
    return { verdict: held, again: 'done' };
  const outcome = await atSandbox(node, tracked, (site) => enforce(node, site, tracked, facts));
  // A fault in the Pod says more than that its sandbox is not there yet.
  const isRefused =
    held && REASONS[held.reason] === 'refused' && outcome.verdict?.reason === 'WaitingForSandbox';
  return isRefused ? { ...outcome, verdict: held } : outcome;
}

/** Removes the rules if the agent owns them, and then reports `verdict`. */
export async function withdraw(
  node: Node,
  tracked: TrackedPod,
  verdict: Verdict | undefined,
): Promise<Outcome> {
  if (!agentOwnsRules(tracked, node.settings)) return { verdict: verdict && tracked.verdict, again: 'done' };
  return atSandbox(node, tracked, async (site) => {
    await removeRules(site);
    tracked.enrolment = undefined;
    tracked.verification = undefined;
    tracked.sandbox = undefined;
    return { verdict, again: 'done' };
  });
}

/** Where the checkpoint was lost, a condition that is still True shows that the agent wrote rules. */
function agentOwnsRules({ pod, enrolment }: TrackedPod, settings: Settings): boolean {
  if (enrolment) return enrolment.owner === 'agent';
  const intent = intentOf(pod, settings);
  return pod.status.conditions[0]?.status === 'True' && (!intent || (!isVerdict(intent) && !intent.writer));
}

async function atSandbox(
  node: Node,
  tracked: TrackedPod,
  work: (site: Site) => Promise<Outcome>,
): Promise<Outcome> {
  const { pod, sandbox: known, listedPath, isStale } = tracked;
  const processes = node.processes.processesOf(runtimeUid(pod), tracked.changedAt);
  const namespace = findSandbox(node.open, pod, { known, processes, listedPath, isStale });
  if (isVerdict(namespace)) {
    tracked.sandbox = undefined;
    return { verdict: namespace, again: 'retry' };
  }
  const log = node.log.child({ pod: nameOf(tracked) });
  try {
    if (tracked.enrolment?.sandboxId !== namespace.id) tracked.verification = undefined;
    tracked.sandbox = { path: namespace.path, id: namespace.id };
    node.listen(tracked, namespace.nsid());
    return await work({ namespace, processes, log });
  } catch (error) {
    tracked.verification = undefined;
    log.error(
      { error: messageOf(error) },
      "cannot put the rules right, so the pod's API traffic may go direct; retrying",
    );
    return { verdict: { reason: 'WriteFailed', message: messageOf(error) }, again: 'retry' };
  } finally {
    namespace.close();
  }
}

async function enforce(
  { settings }: Node,
  site: Site,
  tracked: TrackedPod,
  facts: ClusterFacts,
): Promise<Outcome> {
  const { pod, enrolment } = tracked;
  const current = enrolment?.sandboxId === site.namespace.id ? enrolment : undefined;
  const seen = { ...observeProcesses(pod, site.processes), wasRedirected: current !== undefined };
  const decideWith = (initApiservers: readonly Endpoint[]): Decision =>
    decide(pod, settings, facts, { ...seen, initApiservers });
  const decision = decideWith(enrolment?.initApiservers ?? []);
  if (decision.kind === 'ignore') return { verdict: undefined, again: 'done' };

  // A bad edit, or a proxy that is restarting, is no reason to let go of the rules that a pod has.
  const redirect = decision.kind === 'redirect' ? decision.redirect : current?.redirect;
  const isWaiting = REASONS[decision.verdict.reason] === 'waiting';
  if (!redirect) return { verdict: decision.verdict, again: isWaiting ? 'retry' : 'done' };
  const ownerInPod = decision.kind === 'redirect' && (decision.intent.writer ? 'init' : 'agent');
  const goal: Goal = {
    owner: ownerInPod || (current?.owner ?? 'agent'),
    backend: settings.backend,
    listed: [...facts.apiservers, ...settings.extraApiservers],
    redirectWith(initApiservers) {
      const refined = ownerInPod === 'init' ? decideWith(initApiservers) : decision;
      return refined.kind === 'redirect' ? refined.redirect : redirect;
    },
  };
  const { problem, repair, again } = await keepRules(site, tracked, goal);
  const settled = ownerInPod === 'init' ? decideWith(tracked.enrolment?.initApiservers ?? []) : decision;
  const verdict = problem ?? (settled.kind === 'ignore' ? undefined : settled.verdict);
  return { verdict, repair, again: again === 'done' && isWaiting ? 'retry' : again };
}
