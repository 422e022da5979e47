import type { ExecutionContext, TestFn } from 'ava';
import { Cluster } from './cluster.ts';
import type { Namespace } from './namespace.ts';
import type { ClusterOptions } from './settings.ts';

const patienceMs = 10 * 60_000;

/** One cluster for all the tests of a file. It is up for every later `test.serial.before` hook. */
export function useCluster(test: TestFn, options?: ClusterOptions) {
  const cluster = new Cluster(options);

  test.serial.before('start the cluster', async (t) => {
    // Printing does not hold off ava's idle timeout, but setting a timeout does.
    t.timeout(patienceMs);
    await cluster.start((message) => {
      console.error(message);
      t.timeout(patienceMs);
    });
  });
  test.after.always('stop the cluster', () => cluster.stop());

  /** A namespace for one test. If the test fails, its pods, events and logs are shown, with the chart's. */
  async function namespaceFor(
    t: ExecutionContext,
    options?: Parameters<Cluster['newNamespace']>[0],
  ): Promise<Namespace> {
    const namespace = await cluster.newNamespace(options);
    t.teardown(async () => {
      if (!t.passed) t.log(await cluster.diagnostics([namespace.name]));
      // A pod that lingers would cost every later test some of the processor.
      await cluster.api.request('DELETE', `/api/v1/namespaces/${namespace.name}`);
    });
    return namespace;
  }

  return { cluster, namespaceFor };
}
