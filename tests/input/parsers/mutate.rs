//! Changes that leave JSON well-formed, and so reach the code behind the parser.

use serde_json::{Value, json};

/// Small choices, drawn from one random number.
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1);
        (self.0 >> 32) as usize % sides
    }
}

/// Removes or replaces one value. `None` if the input is not JSON, and for one roll in four.
pub fn json(input: &[u8], dice: u64) -> Option<Vec<u8>> {
    let mut dice = Dice(dice);
    if dice.roll(4) == 0 {
        return None;
    }
    let mut document: Value = serde_json::from_slice(input).ok()?;
    let other = somewhere(&mut document, &mut dice).clone();
    let mut odd = json!([
        null, true, 0, 1, -1, 1.5, 1e300, u32::MAX, i64::MIN, u64::MAX, "", " ", "/", "..", "a\0b", "=",
        "é\u{202e}", "x".repeat(5000), "idmap", "rbind", "CAP_", "SCMP_ACT_NOTIFY", "user",
        [], [null], [[]], [""], [0], {}, [{}], {"": null}
    ]);
    let odd = odd.as_array_mut()?;
    match (somewhere(&mut document, &mut dice), dice.roll(4)) {
        (Value::Array(items), 0) if !items.is_empty() => drop(items.remove(dice.roll(items.len()))),
        (Value::Array(items), 1) if !items.is_empty() => {
            items.push(items[dice.roll(items.len())].clone())
        }
        (Value::Object(fields), 0 | 1) if !fields.is_empty() => {
            let key = fields.keys().nth(dice.roll(fields.len()))?.clone();
            fields.remove(&key);
        }
        (place, 2) => *place = other,
        (place, _) => *place = odd.swap_remove(dice.roll(odd.len())),
    }
    serde_json::to_vec(&document).ok()
}

fn somewhere<'a>(mut value: &'a mut Value, dice: &mut Dice) -> &'a mut Value {
    for _ in 0..=dice.roll(7) {
        value = match (
            value.as_array().map(Vec::len),
            value.as_object().map(|it| it.len()),
        ) {
            (Some(count @ 1..), _) => &mut value[dice.roll(count)],
            (_, Some(count @ 1..)) => {
                let mut fields = value.as_object_mut().unwrap().values_mut();
                fields.nth(dice.roll(count)).unwrap()
            }
            _ => break,
        };
    }
    value
}
