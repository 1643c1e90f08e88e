//! What the name of a setting says about its value.

/// Longer names are data, not settings.
const MAX_NAME: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// Names something that is not secret, however random it looks: `TOKEN_FILE`, `PUBLIC_KEY`.
    Harmless,
    /// Says nothing either way.
    Unknown,
    /// Has a weak word in the middle: `TOKEN_GITHUB`, but also `AUTH_STRATEGY`.
    Faint,
    /// Ends in `key`, which most configuration uses in another sense.
    Key,
    /// Often a secret, often not: `token`, `auth`.
    Weak,
    /// `password`, `api_key`.
    Strong,
}

impl Strength {
    pub fn of(name: &[u8]) -> Strength {
        let name = &name[name.len().saturating_sub(MAX_NAME)..];
        if matches!(name, b"PWD" | b"OLDPWD") {
            return Strength::Harmless;
        }
        let mut buffer = [0; 2 * MAX_NAME];
        let mut words = snake_case(name, &mut buffer)
            .rsplit(|&byte| byte == b'_')
            .filter(|word| !word.is_empty() && !is_qualifier(word));
        let Some(last) = words.next() else {
            return Strength::Unknown;
        };
        if is_harmless(last) {
            return Strength::Harmless;
        }
        let before = words.clone().next().unwrap_or_default();
        match of_word(last, before) {
            Strength::Unknown => match words.map(|word| of_word(word, b"")).max() {
                Some(Strength::Strong) => Strength::Weak,
                Some(Strength::Weak | Strength::Key | Strength::Faint) => Strength::Faint,
                _ => Strength::Unknown,
            },
            strength => strength,
        }
    }
}

/// Lower-case words joined by `_`, from any of `camelCase`, `kebab-case` and `dotted.names`.
fn snake_case<'a>(name: &[u8], buffer: &'a mut [u8; 2 * MAX_NAME]) -> &'a [u8] {
    let mut length = 0;
    let mut previous = 0u8;
    for &byte in name {
        if previous.is_ascii_lowercase() && byte.is_ascii_uppercase() {
            buffer[length] = b'_';
            length += 1;
        }
        buffer[length] = if byte.is_ascii_alphabetic() {
            byte.to_ascii_lowercase()
        } else {
            b'_'
        };
        length += 1;
        previous = byte;
    }
    &buffer[..length]
}

/// An ending that leaves the meaning alone: `API_KEY_PROD`, `SECRET_KEY_BASE`.
#[rustfmt::skip]
fn is_qualifier(word: &[u8]) -> bool {
    matches!(word,
        b"prod" | b"production" | b"staging" | b"dev" | b"development" | b"test" | b"live" | b"local"
        | b"old" | b"new" | b"base" | b"b" | b"v" | b"data" | b"value" | b"json" | b"pem" | b"hex")
}

#[rustfmt::skip]
fn is_harmless(word: &[u8]) -> bool {
    matches!(word,
        b"file" | b"filename" | b"path" | b"dir" | b"directory" | b"url" | b"uri" | b"endpoint" | b"host"
        | b"hostname" | b"domain" | b"port" | b"sock" | b"socket" | b"id" | b"ids" | b"uuid" | b"name"
        | b"user" | b"username" | b"email" | b"type" | b"kind" | b"mode" | b"method" | b"provider"
        | b"algorithm" | b"format" | b"ttl" | b"timeout" | b"expiry" | b"expiration" | b"expires"
        | b"lifetime" | b"seconds" | b"minutes" | b"days" | b"length" | b"size" | b"limit" | b"count"
        | b"rounds" | b"enabled" | b"required" | b"policy" | b"prefix" | b"version" | b"sha" | b"commit"
        | b"revision" | b"checksum" | b"digest" | b"fingerprint" | b"ref" | b"arn" | b"env" | b"helper"
        | b"store" | b"command" | b"cmd" | b"label" | b"description" | b"region" | b"issuer" | b"audience"
        | b"pattern" | b"regex" | b"encryption" | b"hint" | b"prompt" | b"title" | b"message" | b"error")
}

#[rustfmt::skip]
fn of_word(word: &[u8], before: &[u8]) -> Strength {
    let ends = |suffix: &[u8]| word.ends_with(suffix);
    match word {
        b"key" | b"keys" => match before {
            b"public" | b"pub" | b"publishable" | b"gpg" | b"site" | b"cache" | b"sort" | b"primary"
            | b"foreign" | b"partition" | b"routing" => Strength::Harmless,
            b"api" | b"secret" | b"private" | b"access" | b"master" | b"encryption" | b"signing" | b"auth"
            | b"account" | b"license" | b"client" | b"app" | b"shared" | b"service" => Strength::Strong,
            _ => Strength::Key,
        },
        b"token" => match before {
            b"api" | b"access" | b"auth" | b"oauth" | b"refresh" | b"bearer" | b"session" | b"secret"
            | b"private" | b"bot" => Strength::Strong,
            b"next" | b"page" | b"continuation" | b"change" | b"request" | b"idempotency" | b"input"
            | b"output" => Strength::Harmless,
            _ => Strength::Weak,
        },
        b"pass" | b"pwd" | b"pw" if !before.is_empty() && before != b"proxy" => Strength::Strong,
        b"passwords" | b"psk" | b"requirepass" | b"masterauth" | b"extraheader" => Strength::Strong,
        b"pass" | b"pwd" | b"auth" | b"authorization" | b"credential" | b"credentials" | b"creds"
        | b"secrets" | b"salt" | b"pepper" | b"pat" | b"jwt" | b"bearer" | b"cookie" => Strength::Weak,
        b"tokens" => Strength::Faint,
        _ if ends(b"password") || ends(b"passwd") || ends(b"passphrase") || ends(b"secret")
            || ends(b"apikey") || ends(b"secretkey") || ends(b"accesskey") || ends(b"privatekey")
            || ends(b"authtoken") || ends(b"accesstoken") => Strength::Strong,
        _ if ends(b"token") => Strength::Weak,
        _ => Strength::Unknown,
    }
}
