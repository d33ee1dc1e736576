// Command embedded runs YuniKorn's real core against a Kubernetes API server, without the k8shim.
//
// It forwards API objects to the core and applies the core's decisions; it makes no scheduling decision.
// One reconcile loop runs after every change, so a failed API call is retried.
package main

import (
	"context"
	"log"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/apache/yunikorn-core/pkg/entrypoint"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/api"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	clusterID  = "embedded"
	partition  = "default"
	retryDelay = 200 * time.Millisecond
)

// adapter is the resource manager that is registered with the core in place of the k8shim.
type adapter struct {
	client    kubernetes.Interface
	core      api.SchedulerAPI
	namespace string
	changed   chan struct{}

	podStore, nodeStore, namespaceStore, classStore, configStore cache.Store
	// Pods by UID, for the core's predicates, which must not wait for the lock.
	podsByUID sync.Map

	lock          sync.Mutex
	config        map[string]string
	nodes         map[string]*node
	apps          map[string]*application
	tasks         map[types.UID]*task
	callsInFlight map[string]bool
}

func main() {
	// With no KUBECONFIG this uses the pod's service account.
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	exitOnError(err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	exitOnError(err)
	a := &adapter{
		client:        client,
		namespace:     os.Getenv("NAMESPACE"),
		changed:       make(chan struct{}, 1),
		nodes:         map[string]*node{},
		apps:          map[string]*application{},
		tasks:         map[types.UID]*task{},
		callsInFlight: map[string]bool{},
	}
	if a.namespace == "" {
		a.namespace = metav1.NamespaceDefault
	}
	a.podStore = a.startInformer(client.CoreV1().RESTClient(), "pods", "", &v1.Pod{})
	a.nodeStore = a.startInformer(client.CoreV1().RESTClient(), "nodes", "", &v1.Node{})
	a.namespaceStore = a.startInformer(client.CoreV1().RESTClient(), "namespaces", "", &v1.Namespace{})
	a.classStore = a.startInformer(client.SchedulingV1().RESTClient(), "priorityclasses", "", &schedulingv1.PriorityClass{})
	a.configStore = a.startInformer(client.CoreV1().RESTClient(), "configmaps", a.namespace, &v1.ConfigMap{})

	a.core = entrypoint.StartAllServices().RMProxy
	a.config = a.readConfig()
	queues, extra := splitConfig(a.config)
	_, err = a.core.RegisterResourceManager(&si.RegisterResourceManagerRequest{
		RmID:        clusterID,
		PolicyGroup: "queues",
		BuildInfo:   map[string]string{"buildVersion": "embedded"},
		Config:      queues,
		ExtraConfig: extra,
	}, a)
	exitOnError(err)
	for a.requestReconcile(); ; {
		<-a.changed
		a.reloadConfig()
		a.reconcile()
	}
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (a *adapter) requestReconcile() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

func (a *adapter) startInformer(client rest.Interface, resource, namespace string, kind runtime.Object) cache.Store {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, namespace, fields.Everything()),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { a.requestReconcile() },
			UpdateFunc: func(any, any) { a.requestReconcile() },
			DeleteFunc: func(any) { a.requestReconcile() },
		},
	})
	go informer.Run(wait.NeverStop)
	for !informer.HasSynced() {
		time.Sleep(5 * time.Millisecond)
	}
	return store
}

func getFromStore[T any](store cache.Store, key string) *T {
	item, _, _ := store.GetByKey(key)
	object, _ := item.(*T)
	return object
}

func (a *adapter) readConfig() map[string]string {
	data := map[string]string{}
	for _, name := range []string{"yunikorn-defaults", "yunikorn-configs"} {
		if item := getFromStore[v1.ConfigMap](a.configStore, a.namespace+"/"+name); item != nil {
			maps.Copy(data, item.Data)
		}
	}
	return data
}

func splitConfig(data map[string]string) (queues string, extra map[string]string) {
	extra = maps.Clone(data)
	delete(extra, "queues.yaml")
	return data["queues.yaml"], extra
}

func (a *adapter) reloadConfig() {
	data := a.readConfig()
	if maps.Equal(data, a.config) {
		return
	}
	a.config = data
	queues, extra := splitConfig(data)
	request := &si.UpdateConfigurationRequest{RmID: clusterID, PolicyGroup: "queues", Config: queues, ExtraConfig: extra}
	if err := a.core.UpdateConfiguration(request); err != nil {
		log.Print(err)
	}
}

func (a *adapter) reconcile() {
	a.lock.Lock()
	defer a.lock.Unlock()
	a.syncNodes()
	pods := a.listActivePods()
	a.syncApplications(pods)
	a.syncTasks(pods)
	a.syncNodeSchedulability(pods)
}

// callAsync runs request in a goroutine, with at most one in flight for each key. If it fails, the
// reconcile loop retries it after retryDelay.
func (a *adapter) callAsync(key string, request func(context.Context) error) {
	if a.callsInFlight[key] {
		return
	}
	a.callsInFlight[key] = true
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := request(ctx); err != nil {
			log.Printf("%s: %v", key, err)
		}
		time.Sleep(retryDelay)
		a.updateState(func() { delete(a.callsInFlight, key) })
	}()
}

func (a *adapter) updateState(change func()) {
	a.lock.Lock()
	defer a.lock.Unlock()
	change()
	a.requestReconcile()
}
