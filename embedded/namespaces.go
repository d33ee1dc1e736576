package main

import (
	"encoding/json"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/common"
	v1 "k8s.io/api/core/v1"
)

// addNamespaceTags adds the application tags that follow from the annotations of the namespace with this name.
func (a *adapter) addNamespaceTags(tags map[string]string, name string) {
	namespace := getFromStore[v1.Namespace](a.namespaceStore, name)
	if namespace == nil {
		return
	}
	for tag, value := range map[string]string{
		common.AppTagNamespaceResourceQuota:      toResourceJSON(namespace.Annotations[common.DomainYuniKorn+"namespace.quota"]),
		common.AppTagNamespaceResourceGuaranteed: toResourceJSON(namespace.Annotations[common.DomainYuniKorn+"namespace.guaranteed"]),
		common.AppTagNamespaceResourceMaxApps:    namespace.Annotations[common.DomainYuniKorn+"namespace.maxApps"],
		"namespace.parentqueue":                  namespace.Annotations[common.DomainYuniKorn+"parentqueue"],
	} {
		if value != "" {
			tags[tag] = value
		}
	}
}

// toResourceJSON converts a JSON object of Kubernetes quantities to the core's format. It returns "" for invalid JSON.
func toResourceJSON(annotation string) string {
	var list v1.ResourceList
	if err := json.Unmarshal([]byte(annotation), &list); err != nil {
		return ""
	}
	encoded, err := json.Marshal(toQuantities(list).toResource())
	exitOnError(err)
	return string(encoded)
}
