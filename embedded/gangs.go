package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/common"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type taskGroup struct {
	Name         string
	MinMember    int
	MinResource  v1.ResourceList
	NodeSelector map[string]string
	Tolerations  []v1.Toleration
	Affinity     *v1.Affinity
}

type gang struct {
	groups     []taskGroup
	parameters map[string]string
	// Names of the placeholders that were observed. None is created twice.
	created map[string]bool
	// The core has timed out at least one placeholder.
	timedOut bool
	// Real pods may be sent to the core.
	started bool
}

// parseGang returns nil unless the pod declares valid task groups.
func parseGang(pod *v1.Pod) *gang {
	g := &gang{parameters: map[string]string{}, created: map[string]bool{}}
	err := json.Unmarshal([]byte(pod.Annotations[common.DomainYuniKorn+"task-groups"]), &g.groups)
	if err != nil || len(g.groups) == 0 || slices.ContainsFunc(g.groups, func(t taskGroup) bool { return t.MinMember <= 0 }) {
		return nil
	}
	for _, parameter := range strings.Fields(pod.Annotations[common.DomainYuniKorn+"schedulingPolicyParameters"]) {
		name, value, _ := strings.Cut(parameter, "=")
		g.parameters[name] = value
	}
	return g
}

func (g *gang) addToRequest(request *si.AddApplicationRequest) {
	total := quantities{}
	for _, group := range g.groups {
		total["pods"] += int64(group.MinMember)
		for name, value := range toQuantities(group.MinResource) {
			total[name] += value * int64(group.MinMember)
		}
	}
	seconds, _ := strconv.ParseInt(g.parameters["placeholderTimeoutInSeconds"], 10, 32) // 0 is the core's default.
	request.PlaceholderAsk = total.toResource()
	request.ExecutionTimeoutMilliSeconds = seconds * 1000
	request.GangSchedulingStyle = g.parameters["gangSchedulingStyle"]
}

// syncGang creates the placeholders, and starts the gang when all are bound, or all are deleted after the timeout.
func (a *adapter) syncGang(app *application, pods []*v1.Pod) {
	g := app.gang
	placeholderCount := 0
	boundCount := 0
	for _, pod := range pods {
		if isPlaceholder(pod) {
			g.created[pod.Name] = true
			placeholderCount++
			if isBound(pod) {
				boundCount++
			}
		} else if isBound(pod) {
			g.started = true
		}
	}
	expectedCount := 0
	for _, group := range g.groups {
		expectedCount += group.MinMember
		for index := range group.MinMember {
			name := fmt.Sprintf("tg-%.30s-%.20s-%d", app.originator.Name, strings.ToLower(group.Name), index)
			if g.started || g.timedOut || g.created[name] || len(pods) == placeholderCount {
				continue
			}
			pod := a.newPlaceholder(name, group, app.originator)
			a.callAsync("create "+pod.Namespace+"/"+name, func(ctx context.Context) error {
				_, err := a.client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
				return err
			})
		}
	}
	g.started = g.started || boundCount >= expectedCount || (g.timedOut && placeholderCount == 0)
}

func (a *adapter) newPlaceholder(name string, group taskGroup, originator *v1.Pod) *v1.Pod {
	image := a.config["service.placeholderImage"]
	if image == "" {
		image = "registry.k8s.io/pause:3.7"
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            name,
			Namespace:       originator.Namespace,
			Labels:          map[string]string{appKey: getApplicationID(originator)},
			Annotations:     map[string]string{groupKey: group.Name, placeholderKey: "true"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: originator.Name, UID: originator.UID}},
		},
		Spec: v1.PodSpec{
			SchedulerName: originator.Spec.SchedulerName,
			Containers: []v1.Container{{
				Name:      "pause",
				Image:     image,
				Resources: v1.ResourceRequirements{Requests: group.MinResource, Limits: group.MinResource},
			}},
			RestartPolicy:                 v1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64),
			PriorityClassName:             originator.Spec.PriorityClassName,
			NodeSelector:                  group.NodeSelector,
			Tolerations:                   group.Tolerations,
			Affinity:                      group.Affinity,
		},
	}
}
