import type { ExecutionContext } from 'ava';

/** The helpers in test/support take a test's context, but only for its `teardown`. */
export type Scope = ExecutionContext;

export async function withScope<T>(work: (scope: Scope) => Promise<T>) {
  const teardowns: (() => unknown)[] = [];
  const scope = { teardown: (step: () => unknown) => void teardowns.unshift(step) };
  try {
    return await work(scope as unknown as Scope);
  } finally {
    for (const step of teardowns) await step();
  }
}
