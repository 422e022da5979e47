import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';

/** When to run a key again if nothing else asks first: never, with back-off, or after so many milliseconds. */
export type Again = 'done' | 'retry' | number;

export interface WorkQueueOptions {
  readonly concurrency: number;
  readonly minRetryMs: number;
  readonly maxRetryMs: number;
  work(key: string): Promise<Again>;
  /** Told of work that threw, which is then retried. */
  onError(key: string, error: unknown): void;
}

export interface WorkQueue {
  /** Resolves after a run that began after this call. Calls for a key that is still waiting share one run. */
  add(key: string, options?: { urgent?: boolean }): Promise<void>;
  /** Resolves once no key waits for a slot, or after so long. */
  lull(maxMs: number): Promise<void>;
}

interface Entry {
  /** The run that has not begun. */
  next?: Promise<void>;
  isQueued?: boolean;
  isUrgent?: boolean;
  current?: Promise<void>;
  timer?: NodeJS.Timeout;
  retries: number;
}

/** Runs one key at a time, and a bounded number of keys at once. It keeps nothing for a key that is done. */
export function createWorkQueue(options: WorkQueueOptions): WorkQueue {
  const slots = new PQueue({ concurrency: options.concurrency });
  const entries = new Map<string, Entry>();

  function schedule(key: string, entry: Entry, urgent: boolean): Promise<void> {
    clearTimeout(entry.timer);
    if (urgent && entry.isQueued) slots.setPriority(key, 1);
    // It waits for the current run outside the queue, so that a stuck key takes up only one slot.
    entry.next ??= Promise.resolve(entry.current).then(() => {
      entry.isQueued = true;
      return slots.add(() => begin(key, entry), { id: key, priority: entry.isUrgent ? 1 : 0 });
    });
    entry.isUrgent ||= urgent;
    return entry.next;
  }

  function begin(key: string, entry: Entry): Promise<void> {
    Object.assign(entry, { current: entry.next, next: undefined, isQueued: false, isUrgent: false });
    return run(key, entry);
  }

  async function run(key: string, entry: Entry): Promise<void> {
    const again = await options.work(key).catch((error: unknown): Again => {
      options.onError(key, error);
      return 'retry';
    });
    if (entry.next) return;
    if (again === 'done') {
      entries.delete(key);
      return;
    }
    const backoffMs = Math.min(options.minRetryMs * 1.5 ** entry.retries, options.maxRetryMs);
    entry.retries = again === 'retry' ? entry.retries + 1 : 0;
    entry.timer = setTimeout(
      () => void schedule(key, entry, false),
      again === 'retry' ? backoffMs : again,
    ).unref();
  }

  return {
    async lull(maxMs): Promise<void> {
      if (slots.size > 0)
        await Promise.race([slots.onSizeLessThan(1), sleep(maxMs, undefined, { ref: false })]);
    },
    add(key, { urgent = false } = {}): Promise<void> {
      const entry = entries.get(key) ?? { retries: 0 };
      entries.set(key, entry);
      entry.retries = 0;
      return schedule(key, entry, urgent);
    },
  };
}
