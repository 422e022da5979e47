import type { Logger } from '../lib/log.ts';
import type { BackendChoice } from '../lib/rules/backend.ts';
import { messageOf } from '../lib/rules/errors.ts';
import { applyRedirect, checkRedirect, removeRedirect } from '../lib/rules/operations.ts';
import { describeRedirect, type Redirect } from '../lib/rules/redirect.ts';
import { heldRedirect, type Survey, surveyNamespace } from '../lib/rules/survey.ts';
import { appFlows, isDirect, reachesProxy } from './direct-flows.ts';
import { type Fingerprint, sameFingerprint, takeFingerprint } from './kernel/fingerprint.ts';
import { destroyFlows, type Flow } from './kernel/flows.ts';
import type { Namespace } from './kernel/namespace.ts';
import type { PodProcess } from './processes.ts';
import type { Verification } from './tracked-pod.ts';

// The agent's effects on one pod's kernel state.

export interface Site {
  readonly namespace: Namespace;
  readonly processes: readonly PodProcess[];
  readonly log: Logger;
}

/** A survey, and the fingerprint from just before it. */
export interface Look {
  readonly survey: Survey;
  readonly fingerprint: Fingerprint;
}

export function isUnchanged(namespace: Namespace, verification: Verification | undefined): boolean {
  return (
    verification?.fingerprint !== undefined &&
    sameFingerprint(verification.fingerprint, namespace.inside(takeFingerprint))
  );
}

export async function look(namespace: Namespace): Promise<Look> {
  const fingerprint = namespace.inside(takeFingerprint);
  return { fingerprint, survey: await surveyNamespace(namespace.netns) };
}

/** What is wrong with the rules, given what they should spell; by default, whatever they do spell. */
export function findDamage(survey: Survey, expected = heldRedirect(survey)): readonly string[] {
  return expected ? checkRedirect(survey, expected, 'auto').differences : ['there are no rules'];
}

export async function writeRules(
  site: Site,
  before: Look,
  redirect: Redirect,
  choice: BackendChoice,
): Promise<Verification> {
  const { namespace, log } = site;
  const { backend, why, changes, shadows, warnings } = await applyRedirect(
    namespace.netns,
    before.survey,
    redirect,
    choice,
  );
  if (changes.length === 0) return { fingerprint: before.fingerprint, backend, shadows };
  log.info(
    {
      backend,
      why,
      redirect: describeRedirect(redirect),
      warnings: warnings.length > 0 ? warnings : undefined,
    },
    'wrote the rules',
  );
  // If the only commit since the look is our one transaction, there is no need to read it back.
  const expected = { ...before.fingerprint, generation: before.fingerprint.generation + 1 };
  const isOurs = backend === 'nftables' && sameFingerprint(expected, namespace.inside(takeFingerprint));
  return { fingerprint: isOurs ? expected : undefined, backend, shadows };
}

/**
 * The rules reset a direct flow at its next packet, which an idle watch never sends. In a pod that has just been
 * enrolled, a flow that a mesh has captured bypasses the proxy too; in others it may lead to our former proxy.
 */
export function endBypassingFlows(site: Site, redirect: Redirect, isNew: boolean): void {
  endFlows(site, redirect, (flow) => (isNew ? !reachesProxy(flow, redirect) : isDirect(flow)));
}

export async function removeRules(site: Site): Promise<void> {
  const { netns } = site.namespace;
  const survey = await surveyNamespace(netns);
  const held = heldRedirect(survey);
  const { removed } = await removeRedirect(netns, survey);
  // Without their NAT these flows are dead, but an idle client would not find out.
  if (held) endFlows(site, held, (flow) => reachesProxy(flow, held));
  if (removed.length > 0) site.log.info({ removed }, 'removed the rules');
}

function endFlows(
  { namespace, processes, log }: Site,
  redirect: Redirect,
  shouldEnd: (flow: Flow) => boolean,
): void {
  try {
    const flows = appFlows(namespace, redirect, processes).filter(shouldEnd);
    namespace.inside(() => destroyFlows(flows));
    if (flows.length > 0)
      log.info({ connections: flows.length }, 'ended connections, so that their clients reconnect');
  } catch (error) {
    log.warn(
      { error: messageOf(error) },
      'cannot end old connections; idle ones last until their next packet',
    );
  }
}
