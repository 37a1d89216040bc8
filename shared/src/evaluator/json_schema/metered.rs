//! Wraps JSON for the validator, so that each look at a value and each violation is counted against
//! the limits in `work.rs`.

use std::{
    borrow::Cow,
    cell::Cell,
    collections::HashSet,
    hash::{Hash, Hasher},
    mem::discriminant,
};

use jsonschema::{
    JsonType,
    json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp},
};
use serde_json::{Map, Number, Value, map};

use super::work::{self, spend};
use crate::size;

/// Reading this many bytes of text counts as one step.
pub(super) const STEP_BYTES: usize = 4;

thread_local! {
    /// The address of the object whose keys were last counted towards a violation's memory. It is
    /// reset whenever the validator reads an object's keys again.
    static NAMES_COUNTED: Cell<usize> = const { Cell::new(0) };
}

/// The representation of JSON that the validator is built for.
pub(super) struct Metered;

/// A value, an array's items or an object's members, as the validator reaches them.
#[derive(Clone, Copy)]
pub(super) struct At<T> {
    inner: T,
    /// The length in bytes of the JSON Pointer to this value, which each violation copies.
    path: usize,
}

pub(super) type Instance<'a> = At<&'a Value>;

impl<T> At<T> {
    fn with<U>(&self, inner: U) -> At<U> {
        At { inner, path: self.path }
    }

    fn child<'a>(&self, name_bytes: usize, inner: &'a Value) -> Instance<'a> {
        At { inner, path: self.path + 1 + name_bytes }
    }
}

impl<'a> Instance<'a> {
    pub(super) fn root(inner: &'a Value) -> Self {
        Self { inner, path: 0 }
    }

    /// Returns the value, and counts one step.
    fn look(&self) -> &'a Value {
        spend(1);
        self.inner
    }

    fn plain(&self) -> impl Node<'a, SerdeJson> {
        self.look()
    }
}

impl Json for Metered {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), text: &str, f: impl FnOnce(Instance<'_>) -> T) -> T {
        spend(text.len() / STEP_BYTES);
        f(Instance::root(&text.into()))
    }
}

impl<'a> Node<'a, Metered> for Instance<'a> {
    type Object = At<&'a Map<String, Value>>;
    type Array = At<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(|members| self.with(members))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| self.with(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.look().as_str().inspect(|text| spend(text.len() / STEP_BYTES)).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        self.plain().json_type()
    }

    fn equals_value(&self, expected: &Value) -> bool {
        if discriminant(self.inner) == discriminant(expected) {
            spend(size::as_text(expected) / STEP_BYTES);
        }
        cmp::equal(self.look(), expected)
    }

    /// The validator calls this only to build a violation, so this is where violations are counted.
    /// A union copies the values of its branches' violations, and a reason never quotes an array or
    /// an object, so an empty one is returned to save memory.
    fn to_value(&self) -> Cow<'a, Value> {
        let (value, bytes) = match self.inner {
            Value::Object(members) => (Cow::Owned(Map::new().into()), names_to_count(members)),
            Value::Array(_) if work::costs(|costs| costs.counts_items) != Some(true) => {
                (Cow::Owned(Value::Array(Vec::new())), 0)
            }
            whole => (Cow::Borrowed(whole), size::in_memory(whole)),
        };
        // A violation holds three paths: in the output, in the schema, and through each `$ref`.
        work::add_violation(bytes + 3 * self.path).map_or(value, Cow::Owned)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        self.plain().identity()
    }
}

/// Returns the memory that a violation may take to list an object's keys. The validator can list
/// them only after a pass over them, so they count once for each pass.
fn names_to_count(members: &Map<String, Value>) -> usize {
    let address = std::ptr::from_ref(members).addr();
    if NAMES_COUNTED.replace(address) == address {
        return 0;
    }
    members.keys().map(|name| size_of::<String>() + name.len()).sum()
}

impl<'a> Object<'a, Metered> for At<&'a Map<String, Value>> {
    type Node = Instance<'a>;
    type MemberName = &'a str;
    type MembersIter = At<map::Iter<'a>>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn get(&self, name: &String) -> Option<Instance<'a>> {
        spend(1 + name.len() / STEP_BYTES);
        Object::<SerdeJson>::get(&self.inner, name).map(|value| self.child(name.len(), value))
    }

    fn members(&self) -> Self::MembersIter {
        NAMES_COUNTED.set(0);
        self.with(self.inner.iter())
    }
}

impl<'a> Iterator for At<map::Iter<'a>> {
    type Item = (&'a str, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.inner.next().filter(|_| !work::is_cut_short())?;
        spend(1 + name.len() / STEP_BYTES);
        work::costs(|costs| costs.patterns.pay_for_name(name));
        Some((name, self.child(name.len(), value)))
    }
}

impl<'a> Array<'a, Metered> for At<&'a [Value]> {
    type Node = Instance<'a>;
    type ElementsIter = At<std::slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        self.with(self.inner.iter())
    }

    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.inner.iter().all(|item| seen.insert(Item(item)))
    }
}

impl<'a> Iterator for At<std::slice::Iter<'a, Value>> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Instance<'a>> {
        spend(1);
        let item = self.inner.next().filter(|_| !work::is_cut_short())?;
        Some(self.child(4, item))
    }
}

/// An array's item, hashed for `uniqueItems`. The validator's own hash is the same for every
/// nesting of the same values, and for neighbouring large integers, which would make the check
/// quadratic.
struct Item<'a>(&'a Value);

impl PartialEq for Item<'_> {
    fn eq(&self, other: &Self) -> bool {
        cmp::equal(self.0, other.0)
    }
}

impl Eq for Item<'_> {}

impl Hash for Item<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        spend(4);
        discriminant(self.0).hash(state);
        match self.0 {
            Value::Null => {}
            Value::Bool(truth) => truth.hash(state),
            Value::Number(number) => {
                let float = number.as_f64().unwrap_or_default();
                let is_whole = float.fract() == 0.0 && float.abs() < 1e30;
                let whole = number.as_i128().or(is_whole.then_some(float as i128));
                whole.ok_or(float.to_bits()).hash(state);
            }
            Value::String(text) => {
                spend(text.len() / STEP_BYTES);
                text.hash(state);
            }
            Value::Array(items) => {
                items.len().hash(state);
                items.iter().for_each(|item| Item(item).hash(state));
            }
            Value::Object(members) => {
                spend(members.keys().map(|name| name.len() / STEP_BYTES).sum());
                let mut members: Vec<_> =
                    members.iter().map(|(name, it)| (name, Item(it))).collect();
                members.sort_unstable_by_key(|(name, _)| *name);
                members.hash(state);
            }
        }
    }
}
