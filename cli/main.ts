#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { codeOf, InputError, messageOf } from '../lib/rules/errors.ts';
import { VERSION } from '../lib/version.ts';
import { addAgentCommand } from './commands/agent.ts';
import { addProxyCommand } from './commands/proxy.ts';
import { addWebhookCommand } from './commands/webhook.ts';

process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') throw error;
  process.exit();
});

const program = new Command('kube-detour')
  .description("Sends a pod's Kubernetes API traffic through a local proxy.")
  .version(VERSION)
  .exitOverride();

// Each command declares its flags in cli/commands/, and imports its code only when it runs.
addAgentCommand(program);
addProxyCommand(program);
addWebhookCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : 2);
  process.stderr.write(`kube-detour: ${messageOf(error)}\n`);
  process.exit(error instanceof InputError ? 2 : 1);
}
