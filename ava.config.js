export default {
  files: ['test/{unit,kernel,cluster}/**/*.test.ts'],
  extensions: { ts: 'module' },
  nodeArguments: ['--import=tsx'],
  // tsx cannot register its loader in a worker thread on Node 20.
  workerThreads: false,
  timeout: '3m',
};
