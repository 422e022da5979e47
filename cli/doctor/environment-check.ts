import * as v from 'valibot';
import { isUserContainer } from '../../lib/policy/identity.ts';
import { findProxyVariable } from '../../lib/policy/no-proxy.ts';
import { isUnknown, type Unknown } from '../installation.ts';
import { type Case, failed, listed, notChecked, type Outcome, passed } from './outcome.ts';

const Declared = v.object({
  spec: v.object({
    containers: v.array(
      v.object({
        name: v.string(),
        envFrom: v.nullish(v.array(v.unknown()), []),
        env: v.nullish(
          v.array(
            v.object({ name: v.string(), value: v.optional(v.string()), valueFrom: v.optional(v.unknown()) }),
          ),
          [],
        ),
      }),
    ),
  }),
});

/** Variables that make a client dial something that the rules do not cover. No value is ever shown. */
export function checkEnvironment(it: Case): Outcome {
  const { live, intent } = it;
  if (isUnknown(live)) return checkDeclared(it, live);
  const { environments, traffic } = live;
  if (environments.length === 0)
    return checkDeclared(it, { unread: "no running app's environment can be read" });

  const isKubeconfigMode = intent?.options.mode === 'kubeconfig';
  if (isKubeconfigMode) {
    const served = environments
      .filter(({ hasKubeconfig }) => hasKubeconfig)
      .map(({ container }) => container);
    if (served.length === 0)
      return failed({ reason: 'KubeconfigUnset', message: 'no app runs with KUBECONFIG set' });
    return passed(`KUBECONFIG is set in ${listed(served)}`);
  }
  const bypassed = environments.find(({ bypassedBy }) => bypassedBy);
  if (bypassed?.bypassedBy) return bypass(bypassed.container, bypassed.bypassedBy);
  if (isUnknown(traffic)) return notChecked(traffic);
  for (const { container, serviceAddress } of environments) {
    if (serviceAddress === undefined)
      return notChecked({
        unread: `KUBERNETES_SERVICE_HOST of container ${container} is a name, which only the pod can resolve`,
      });
    if (![...traffic.apiservers, ...traffic.proxies].includes(serviceAddress)) {
      const message = `KUBERNETES_SERVICE_HOST of container ${container} leads to ${serviceAddress}, which is not redirected`;
      return failed({ reason: 'ServiceHostUncovered', message });
    }
  }
  return passed('KUBERNETES_SERVICE_HOST is redirected, and no HTTPS_PROXY gets in the way');
}

/** The Pod's spec can prove a bypass but not rule one out, as the image sets variables too. */
function checkDeclared({ pod, raw, intent, installation: { facts } }: Case, why: Unknown): Outcome {
  if (intent?.options.mode === 'kubeconfig') return notChecked(why);
  const apps = pod.spec.containers.filter(
    (it) => isUserContainer(it) && it.name !== intent?.options.proxyContainer,
  );
  const apiservers = isUnknown(facts) ? [] : facts.apiservers;
  for (const { name, env, envFrom } of v.parse(Declared, raw).spec.containers) {
    const exemptions = env.filter((it) => it.name.toUpperCase() === 'NO_PROXY');
    const isHidden = envFrom.length > 0 || exemptions.some((it) => it.valueFrom ?? it.value?.includes('$('));
    if (
      isHidden ||
      (apiservers.length === 0 && exemptions.length > 0) ||
      !apps.some((app) => app.name === name)
    )
      continue;
    const variables = Object.fromEntries(env.map((it) => [it.name, it.valueFrom ? 'set' : it.value]));
    // Which of the addresses the container dials is not known, so it is enough that one is exempt.
    const isExempt = apiservers.some(({ ip, port }) => !findProxyVariable(variables, ip, String(port)));
    const variable = isExempt ? undefined : findProxyVariable(variables, '', '');
    if (variable) return bypass(name, variable);
  }
  return notChecked(why);
}

function bypass(container: string, variable: string): Outcome {
  const message = `container ${container} has ${variable}, and NO_PROXY misses the apiserver, so requests go to that web proxy`;
  return failed({ reason: 'HttpsProxy', message });
}
