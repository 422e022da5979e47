import { type ExecFileException, execFile } from 'node:child_process';

export interface RunOptions {
  readonly input?: string;
  readonly env?: Readonly<Record<string, string>>;
  /** The program to blame, where a wrapper such as nsenter runs it. */
  readonly name?: string;
}

/** The one seam for running a program. Resolves to its output, or rejects with a ProgramError. */
export type Run = (program: string, args: readonly string[], options?: RunOptions) => Promise<string>;

type Fault = 'missing' | 'denied' | 'unsupported' | 'failed';

export class ProgramError extends Error {
  readonly fault: Fault;

  constructor(fault: Fault, message: string) {
    super(message);
    this.fault = fault;
  }
}

const DEADLINE_SECONDS = 10;
const OUTPUT_LIMIT_MIB = 4;

export const run: Run = (program, args, { input, env, name = program } = {}) =>
  new Promise((resolve, reject) => {
    const child = execFile(
      program,
      args,
      {
        // The C locale keeps error texts recognisable.
        env: { PATH: searchPath(process.env.PATH), LC_ALL: 'C', ...env },
        timeout: DEADLINE_SECONDS * 1000,
        killSignal: 'SIGKILL',
        maxBuffer: OUTPUT_LIMIT_MIB * 2 ** 20,
      },
      (error, stdout, stderr) => {
        if (error?.code === 'ENOENT') reject(missing(program));
        else if (error) reject(classify(name, error, stderr));
        // At the deadline, Node reports success if the child has exited but left its pipes open.
        else if (child.killed) reject(timedOut(name));
        else resolve(stdout);
      },
    );
    // A child that exits early closes the pipe; its exit status says why.
    child.stdin?.on('error', () => {}).end(input);
  });

/** npx and npm scripts put packages' programs first, and @vercel/nft's `nft` succeeds at anything. */
export function searchPath(path = '/usr/sbin:/usr/bin:/sbin:/bin'): string {
  return path
    .split(':')
    .filter((folder) => !folder.endsWith('/node_modules/.bin'))
    .join(':');
}

function missing(program: string): ProgramError {
  const source = { nft: 'nftables', nsenter: 'util-linux' }[program] ?? 'iptables';
  return new ProgramError('missing', `${program} is not on PATH: install the ${source} package`);
}

function timedOut(program: string): ProgramError {
  return new ProgramError('failed', `${program} did not finish in ${DEADLINE_SECONDS} s`);
}

function classify(program: string, error: ExecFileException, stderr: string): ProgramError {
  if (error.code === 'ERR_CHILD_PROCESS_STDIO_MAXBUFFER') {
    return new ProgramError('failed', `${program} printed more than ${OUTPUT_LIMIT_MIB} MiB`);
  }
  if (error.killed) return timedOut(program);
  if (error.signal) return new ProgramError('failed', `${program} crashed with ${error.signal}`);
  if (/^nsenter: failed to execute .*No such file/.test(stderr)) return missing(program);

  const lines = stderr.split('\n').filter((line) => /\w/.test(line) && !/^(# )?Warning/.test(line));
  const cause =
    lines[0]?.trim().slice(0, 200) ?? (stderr.trim().slice(0, 200) || `exit status ${error.code}`);
  const denied = /Operation not permitted|Permission denied|must be root/.test(stderr);
  if (stderr.startsWith('nsenter:')) {
    const cure = denied ? 'run as root with the SYS_ADMIN capability' : 'name a network namespace';
    return new ProgramError(denied ? 'denied' : 'failed', `${cause}: ${cure}`);
  }
  if (denied) {
    const needs = program.includes('legacy') ? 'NET_ADMIN and NET_RAW capabilities' : 'NET_ADMIN capability';
    return new ProgramError('denied', `${program} was denied permission: run as UID 0 with the ${needs}`);
  }
  if (/holding the xtables lock/.test(stderr)) {
    return new ProgramError(
      'failed',
      `${program} gave up waiting for the xtables lock: end the program that holds it`,
    );
  }
  if (
    /not supported|No such file or directory|missing kernel module|to insmod|initialize table/.test(stderr)
  ) {
    return new ProgramError(
      'unsupported',
      `${program} failed, perhaps for want of a kernel module: ${cause}`,
    );
  }
  return new ProgramError('failed', `${program} failed: ${cause}`);
}
