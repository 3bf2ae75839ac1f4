{{/* `karpweb setup` and its files. Each of these takes (dict "root" "name"), where "name" begins
     the names of the ConfigMaps. */}}

{{/* The files, as a JSON object of ConfigMaps' data by name. The catalog comes in parts, since a
     ConfigMap holds 1 MiB, and `kubectl apply` can record only 256 KiB of one. */}}
{{- define "karpweb.setupFiles" -}}
{{- $values := .root.Values -}}
{{- if hasPrefix "\x1f\x8b" $values.catalog }}{{ fail "catalog is gzipped, and Helm can store only text: unzip it" }}{{ end -}}
{{- $maps := dict .name (dict "policies.yaml" $values.policies) -}}
{{- if not (include "karpweb.listPrices" .) -}}
{{- range $number, $pieces := regexFindAll "(?s).{1,1000}" $values.catalog -1 | chunk 100 -}}
{{- $_ := set $maps (printf "%s-%02d" $.name $number) (dict (printf "catalog-%02d" $number) (join "" $pieces)) -}}
{{- end -}}
{{- end -}}
{{ toJson $maps }}
{{- end -}}

{{- define "karpweb.listPrices" -}}
{{ regexFind "^aws-list(:[a-z0-9-]+)?$" .root.Values.catalog }}
{{- end -}}

{{/* Also takes "annotations". */}}
{{- define "karpweb.setupConfigMaps" -}}
{{- range $name, $data := include "karpweb.setupFiles" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.root.Release.Namespace }}
  labels: {{- include "karpweb.labels" $.root | nindent 4 }}
  annotations: {{ $.annotations | default dict | toJson }}
data: {{ toJson $data }}
{{- end }}
{{- end -}}

{{- define "karpweb.setupVolume" -}}
name: setup-files
projected:
  sources:
    {{- range $name, $_ := include "karpweb.setupFiles" . | fromJson }}
    - configMap: {name: {{ $name }}}
    {{- end }}
{{- end -}}

{{/* Also takes "options" for the command, and "once": a text that the data folder remembers, so
     that the command does not run again for the same one. */}}
{{- define "karpweb.setupContainer" -}}
{{- $values := .root.Values -}}
{{- $script := `karpweb "$@"` -}}
{{- $arguments := concat (list "setup" "--in-cluster") (.options | default list) -}}
{{- if $values.policies }}{{ $arguments = append $arguments "--policy=/setup/policies.yaml" }}{{ end -}}
{{- if $values.catalog }}
{{- $listed := include "karpweb.listPrices" . }}
{{- $arguments = append $arguments (print "--catalog=" ($listed | default "/tmp/catalog.csv")) }}
{{- if not $listed }}{{ $script = print "cat /setup/catalog-* > /tmp/catalog.csv && " $script }}{{ end }}
{{- end -}}
{{- with .once }}{{ $script = printf "grep -qsx %s /data/applied || { %s && echo %s > /data/applied; }" . $script . }}{{ end -}}
name: setup
{{ include "karpweb.container" .root }}
{{ include "karpweb.settings" .root }}
command: {{ list "sh" "-c" $script "sh" | toJson }}
args: {{ toJson $arguments }}
resources: {requests: {cpu: 100m, memory: 256Mi}}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: setup-files, mountPath: /setup}
  {{- if .once }}
  - {name: embedded-data, mountPath: /data}
  {{- end }}
  {{- range $values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}
