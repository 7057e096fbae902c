//! A claim template of a set.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::{get, put, remove, without_nulls};
use crate::{Pairs, Size, keys};

const SIZE: &[&str] = &["spec", "resources", "requests", "storage"];

/// Equal templates are those that the API server would take for unchanged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct Template {
    pub name: String,
    pub size: Size,
    pub class: Option<String>,
    pub attributes_class: Option<String>,
    pub labels: Pairs,
    pub annotations: Pairs,
    /// The whole template as JSON text, so that fields unknown to this release survive a rewrite.
    raw: Box<str>,
}

impl Template {
    /// One with no name, which asks for nothing else. It is made for every standalone claim in every round of sampling.
    pub fn of_size(size: Size) -> Self {
        let raw =
            format!(r#"{{"spec":{{"resources":{{"requests":{{"storage":{}}}}}}}}}"#, json!(size)).into();
        let (name, class, attributes_class, labels, annotations) = Default::default();
        Self { name, size, class, attributes_class, labels, annotations, raw }
    }

    pub fn to_json(&self) -> Value {
        serde_json::from_str(&self.raw).unwrap_or_default()
    }

    pub fn with_size(&self, size: Size) -> Self {
        let mut raw = self.to_json();
        put(&mut raw, SIZE, json!(size));
        raw.into()
    }

    /// The template with the server's defaults filled in and with one spelling for each value.
    pub fn normalised(&self) -> Value {
        let mut raw = self.to_json();
        for path in [["metadata", "labels"], ["metadata", "annotations"]] {
            let pairs = Pairs::deserialize(get(&raw, &path)).unwrap_or_default();
            put(&mut raw, &path, if pairs.is_empty() { Value::Null } else { json!(pairs) });
        }
        for (path, default) in [(["spec", "volumeMode"], "Filesystem"), (["status", "phase"], "Pending")] {
            if get(&raw, &path).is_null() {
                put(&mut raw, &path, json!(default));
            }
        }
        put(&mut raw, SIZE, json!(self.size));
        if let Some(limit) =
            remove(&mut raw, &["spec", "resources", "limits"]).filter(|l| !l["storage"].is_null())
        {
            put(
                &mut raw,
                &["spec", "resources", "limits", "storage"],
                json!(Size::from_stored(&limit["storage"])),
            );
        }
        remove(&mut raw, &["apiVersion"]);
        remove(&mut raw, &["kind"]);
        without_nulls(&raw)
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw || (self.size == other.size && self.normalised() == other.normalised())
    }
}

impl From<Value> for Template {
    fn from(raw: Value) -> Self {
        let text = |path: &[&str]| get(&raw, path).as_str().map(str::to_owned);
        let pairs = |field| Pairs::deserialize(get(&raw, &["metadata", field])).unwrap_or_default();
        let beta_class = text(&["metadata", "annotations", keys::BETA_STORAGE_CLASS]);
        Self {
            name: text(&["metadata", "name"]).unwrap_or_default(),
            size: Size::from_stored(get(&raw, SIZE)),
            class: beta_class.or_else(|| text(&["spec", "storageClassName"])),
            attributes_class: text(&["spec", "volumeAttributesClassName"]).filter(|name| !name.is_empty()),
            labels: pairs("labels"),
            annotations: pairs("annotations"),
            raw: raw.to_string().into(),
        }
    }
}

impl From<Template> for Value {
    fn from(template: Template) -> Self {
        template.to_json()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(size: Value) -> Template {
        json!({"metadata": {"name": "data", "labels": {}}, "spec": {"resources": {"requests": {"storage": size}}}})
            .into()
    }

    #[test]
    fn a_manifests_template_equals_the_defaulted_one_that_the_server_stores() {
        let stored: Template = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data", "creationTimestamp": null},
            "spec": {"volumeMode": "Filesystem", "resources": {"requests": {"storage": "1Gi"}}},
            "status": {"phase": "Pending"},
        })
        .into();
        assert_eq!(written(json!("1024Mi")), stored);
        assert_eq!(written(json!(1 << 30)), stored);
        assert_ne!(written(json!("1G")), stored);
    }

    #[test]
    fn resizing_keeps_fields_that_are_unknown_here() {
        let template = Template::from(json!({"metadata": {"name": "data"}, "spec": {"future": [1]}}));
        assert_eq!(template.with_size(Size::GIB).to_json()["spec"]["future"], json!([1]));
    }
}
