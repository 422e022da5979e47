// usage: client-node-watch.js NAMESPACE
// Watches ConfigMaps as an app would with the JavaScript client, and prints each event. Bundled to run in a pod.
import { KubeConfig, Watch } from '@kubernetes/client-node';

const config = new KubeConfig();
config.loadFromDefault();
void new Watch(config).watch(
  `/api/v1/namespaces/${process.argv[2]}/configmaps`,
  {},
  (type, object) => console.log(type, object.metadata.name),
  (error) => console.error('the watch ended', error),
);
