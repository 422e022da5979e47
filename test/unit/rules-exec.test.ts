import test from 'ava';
import { ProgramError, run, runBlocking, searchPath } from '../../lib/rules/exec.ts';

for (const [name, runner] of Object.entries({ run, runBlocking })) {
  const sh = (script: string, input?: string) => runner('sh', ['-c', script], { input, name: 'nft' });

  test.serial(`${name} passes input and returns output`, async (t) => {
    t.is(await sh('cat', 'rules'), 'rules');
    t.is(await sh('cat'), '');
  });

  test.serial(`${name} names each way in which a program can fail, in one line`, async (t) => {
    for (const [script, fault, message] of [
      ['exit 3', 'failed', /^nft failed: exit status 3$/],
      ['printf "# Warning: old\\nError: bad\\n ^^^\\n" >&2; exit 1', 'failed', /^nft failed: Error: bad$/],
      ['echo Operation not permitted >&2; exit 1', 'denied', /NET_ADMIN/],
      ['echo Protocol not supported >&2; exit 1', 'unsupported', /kernel module/],
      ['kill -9 $$', 'failed', /^nft crashed with SIGKILL$/],
      ['exec yes', 'failed', /^nft printed more than 4 MiB$/],
    ] as const) {
      t.is(
        (await t.throwsAsync(sh(script, 'x'.repeat(2 ** 20)), { instanceOf: ProgramError, message })).fault,
        fault,
      );
    }
    t.like(await t.throwsAsync(runner('/absent', [])), { fault: 'missing' });
    await t.throwsAsync(runner('/', []), { message: /could not be run \(EACCES\)/ });
  });
}

test('run gives up on a program that hangs, or that leaves its output open', async (t) => {
  const message = /did not finish in 10 s/;
  await Promise.all([
    t.throwsAsync(run('sleep', ['60']), { message }),
    t.throwsAsync(run('sh', ['-c', '(while echo; do sleep 1; done) &']), { message }),
  ]);
});

test("programs are not taken from npm's folders, where nft is something else", (t) => {
  t.is(searchPath('/app/node_modules/.bin:/usr/sbin'), '/usr/sbin');
});
