// About as much again waits in the upstream's flow-control windows. Both must fit the default memory limit.
const MAX_BYTES = 32 * 1024 * 1024;

/** Tells how many bytes of one answer wait for its client: 0 once it has caught up, or gone. */
export type Meter = (bytes: number) => void;

/**
 * Back-pressure bounds each answer, but not their sum. Past a budget, the answers that have been behind for longest
 * are dropped, as the apiserver drops a slow watcher, rather than the kernel killing the proxy with all of them.
 */
export class Backlog {
  /** In the order in which they fell behind. */
  readonly #waiting = new Map<() => void, number>();
  #total = 0;

  meter(drop: () => void): Meter {
    return (bytes) => {
      this.#set(drop, bytes);
      for (const oldest of this.#waiting.keys()) {
        if (this.#total <= MAX_BYTES) return;
        this.#set(oldest, 0);
        oldest();
      }
    };
  }

  #set(drop: () => void, bytes: number): void {
    this.#total += bytes - (this.#waiting.get(drop) ?? 0);
    if (bytes > 0) this.#waiting.set(drop, bytes);
    else this.#waiting.delete(drop);
  }
}
