package main

import (
	"cmp"
	"strconv"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/common"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/component-helpers/resource"
)

const (
	appKey         = common.DomainYuniKorn + "app-id"
	queueKey       = common.DomainYuniKorn + "queue"
	groupKey       = common.DomainYuniKorn + "task-group-name"
	preemptionKey  = common.DomainYuniKorn + "allow-preemption"
	placeholderKey = common.DomainYuniKornInternal + "placeholder"
)

// quantities maps resource names to values in the core's units.
type quantities map[string]int64

func toQuantities(list v1.ResourceList) quantities {
	result := quantities{}
	for name, quantity := range list {
		if name == v1.ResourceCPU {
			result[common.CPU] = quantity.MilliValue()
		} else {
			result[string(name)] = quantity.Value()
		}
	}
	return result
}

func (q quantities) toResource() *si.Resource {
	result := &si.Resource{Resources: map[string]*si.Quantity{}}
	for name, value := range q {
		result.Resources[name] = &si.Quantity{Value: value}
	}
	return result
}

func getPodRequests(pod *v1.Pod) quantities {
	requests := toQuantities(resource.PodRequests(pod, resource.PodResourcesOptions{UseStatusResources: true}))
	requests["pods"] = 1
	return requests
}

// getApplicationID returns "" for a foreign pod.
func getApplicationID(pod *v1.Pod) string {
	if pod.Spec.SchedulerName != "yunikorn" {
		return ""
	}
	generatedID := "yunikorn-" + pod.Namespace + "-autogen"
	return cmp.Or(pod.Labels[appKey], pod.Annotations[appKey], pod.Labels["applicationId"], pod.Labels["spark-app-selector"], generatedID)
}

func isBound(pod *v1.Pod) bool {
	return pod.Spec.NodeName != ""
}

func isPlaceholder(pod *v1.Pod) bool {
	return pod.Annotations[placeholderKey] == "true"
}

// getRequiredNode returns the node in a DaemonSet pod's required node affinity, or "" for any other pod.
func getRequiredNode(pod *v1.Pod) string {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return ""
	}
	for _, owner := range pod.OwnerReferences {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			if owner.Kind == "DaemonSet" && len(term.MatchFields) > 0 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return ""
}

func (a *adapter) newAllocation(pod *v1.Pod, requests quantities) *si.Allocation {
	allowPreemption := pod.Annotations[preemptionKey]
	if class := getFromStore[schedulingv1.PriorityClass](a.classStore, pod.Spec.PriorityClassName); class != nil {
		allowPreemption = cmp.Or(allowPreemption, class.Annotations[preemptionKey])
	}
	tagPrefix := common.DomainK8s + common.GroupMeta
	allocation := &si.Allocation{
		AllocationKey: string(pod.UID),
		AllocationTags: map[string]string{
			tagPrefix + common.KeyNamespace: pod.Namespace,
			tagPrefix + common.KeyPodName:   pod.Name,
			common.CreationTime:             strconv.FormatInt(pod.CreationTimestamp.Unix(), 10),
		},
		ResourcePerAlloc: requests.toResource(),
		NodeID:           pod.Spec.NodeName,
		ApplicationID:    getApplicationID(pod),
		PartitionName:    partition,
		TaskGroupName:    pod.Annotations[groupKey],
		Placeholder:      isPlaceholder(pod),
		PreemptionPolicy: &si.PreemptionPolicy{
			AllowPreemptSelf:  allowPreemption != "false",
			AllowPreemptOther: pod.Spec.PreemptionPolicy == nil || *pod.Spec.PreemptionPolicy != v1.PreemptNever,
		},
	}
	if pod.Spec.Priority != nil {
		allocation.Priority = *pod.Spec.Priority
	}
	if name := getRequiredNode(pod); name != "" {
		allocation.AllocationTags[common.DomainYuniKorn+common.KeyRequiredNode] = name
	}
	if app := a.apps[allocation.ApplicationID]; app != nil {
		allocation.Originator = app.originator.UID == pod.UID
	} else {
		allocation.AllocationTags[common.Foreign] = common.AllocTypeDefault
	}
	return allocation
}
