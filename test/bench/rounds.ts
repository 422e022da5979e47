import PQueue from 'p-queue';

/**
 * Runs each contender once in every round, and gives its results. The order flips each round, so that a drift in
 * the machine's speed favours none. Rounds of warm-up are not kept.
 */
export async function interleave<Contenders extends Record<string, () => Promise<unknown>>>(
  { rounds, warmUp = 1 }: { rounds: number; warmUp?: number },
  contenders: Contenders,
) {
  const entries = Object.entries(contenders).map(([name, run]) => ({ name, run, results: [] as unknown[] }));
  for (let round = -warmUp; round < rounds; round++) {
    for (const { run, results } of round % 2 === 0 ? entries : entries.toReversed()) {
      const result = await run();
      if (round >= 0) results.push(result);
    }
  }
  return Object.fromEntries(entries.map(({ name, results }) => [name, results])) as {
    [Name in keyof Contenders]: Awaited<ReturnType<Contenders[Name]>>[];
  };
}

export function mapLimited<T, R>(items: readonly T[], concurrency: number, work: (item: T) => Promise<R>) {
  return new PQueue({ concurrency }).addAll(items.map((item) => () => work(item)));
}

export const column = <T, K extends keyof T>(rows: readonly T[], key: K) => rows.map((row) => row[key]);
