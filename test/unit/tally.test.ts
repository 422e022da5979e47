import test from 'ava';
import { tally } from '../support/tally.ts';

test('failed, timed-out and crashed tests all count as failed', (t) => {
  const summary = ['  1 test failed', '  2 tests remained pending after a timeout', '  1 uncaught exception'];
  t.deepEqual(tally(summary, false, false), { passed: 0, failed: 4 });
});

test('a run that fails with a clean summary, or none, has a failure', (t) => {
  t.deepEqual(tally(['  3 tests passed'], false, false), { passed: 3, failed: 1 });
  t.deepEqual(tally([], false, false), { passed: 0, failed: 1 });
});

test('a skipped test fails only under CI', (t) => {
  const summary = ['  1 test passed', '  1 test skipped'];
  t.deepEqual(tally(summary, true, false), { passed: 1, failed: 0 });
  t.deepEqual(tally(summary, true, true), { passed: 1, failed: 1 });
});

test('the tests that passed beside a failure are counted', (t) => {
  const output = ['  ✔ one', '  ✘ [fail]: two', '  ✔ three (2s)', '  1 test failed'];
  t.deepEqual(tally(output, false, false), { passed: 2, failed: 1 });
});
