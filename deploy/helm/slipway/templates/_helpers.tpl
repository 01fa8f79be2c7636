{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- define "slipway.image" -}}
{{- $name := .Values.image.repository -}}
{{- with .Values.mirror -}}
{{- $name = printf "%s/%s" . (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $name "") -}}
{{- end -}}
{{- if .Values.image.digest -}}
{{ $name }}@{{ .Values.image.digest }}
{{- else -}}
{{ $name }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{- define "slipway.components" -}}
{{- $operator := list "trainingoperator" "trainer" "kserve" "application" "datasciencecluster" -}}
{{- $names := list -}}
{{- range $name, $on := .Values.components -}}
{{- if and $on (has $name $operator) }}{{ $names = append $names $name }}{{ end -}}
{{- end -}}
{{ join "," $names | required "every component of the operator is off; turn one on" }}
{{- end -}}
