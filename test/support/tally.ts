/** Counts one run of ava from its summary. A run that did not succeed has at least one failure, whatever it printed. */
export function tally(lines: string[], succeeded: boolean, skipsFail: boolean) {
  const count = (what: string) => {
    const pattern = new RegExp(`^ {2}(\\d+) ${what}$`);
    return Number(lines.map((line) => pattern.exec(line)?.[1]).findLast(Boolean) ?? 0);
  };
  const failures = [
    'tests? failed',
    'hooks? failed',
    'tests? remained pending after a timeout',
    'uncaught exceptions?',
    'unhandled rejections?',
  ];
  if (skipsFail) failures.push('tests? skipped', 'tests? todo', 'known failures?');
  const failed = failures.reduce((sum, what) => sum + count(what), 0);
  // The summary of a run with a failure does not say how many passed.
  const passed = count('tests? passed') || lines.filter((line) => line.startsWith('  ✔ ')).length;
  return { passed, failed: Math.max(failed, succeeded ? 0 : 1) };
}
