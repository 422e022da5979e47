import { messageOf } from '../../lib/rules/errors.ts';
import { removeRedirect } from '../../lib/rules/operations.ts';
import { surveyNamespace } from '../../lib/rules/survey.ts';
import { holdersIn } from './listing.ts';
import type { Removal } from './protocol.ts';
import type { Target } from './target.ts';

/** Goes by what the kernel holds, so it also finds rules that nothing in the Pod accounts for. */
export async function removeFrom(target: Target, dryRun: boolean): Promise<Removal> {
  const { uid } = target.pod.metadata;
  try {
    return await target.inSandbox(async ({ netns }) => {
      const survey = await surveyNamespace(netns);
      if (dryRun) return { uid, backends: holdersIn(survey) };
      return { uid, backends: (await removeRedirect(netns, survey)).removed };
    });
  } catch (error) {
    return { uid, backends: [], error: messageOf(error) };
  }
}
