import { closeSync, constants, openSync, writeSync } from 'node:fs';

// Direct writes: `process.stdout` would load Node's stream modules at every pod's start.

function write(fd: number, text: string): void {
  try {
    for (let rest = Buffer.from(text); rest.length > 0; ) rest = rest.subarray(writeSync(fd, rest));
  } catch {
    // Nobody is reading, which is no reason to leave the rules half written.
  }
}

export function print(text: string): void {
  write(1, `${text.trimEnd()}\n`);
}

export function warn(message: string): void {
  write(2, `kube-detour-init: warning: ${message}\n`);
}

/** Also writes the termination log, which `kubectl describe pod` shows. */
export function reportFailure(message: string): void {
  const line = `kube-detour-init: ${message}\n`;
  write(2, line);
  try {
    const fd = openSync('/dev/termination-log', constants.O_WRONLY | constants.O_TRUNC);
    write(fd, line);
    closeSync(fd);
  } catch {
    // Outside Kubernetes there is no such file.
  }
}
