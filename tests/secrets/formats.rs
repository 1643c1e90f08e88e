//! What is redacted in each kind of file, and what is not.

use std::fs;

use construct_runc::tested::secrets::{PLACEHOLDER, Scan};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{fixed, noise};

fn redact(name: &str, text: &[u8]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    let (project, snapshot) = (root.join("project"), root.join("snapshot"));
    fs::create_dir_all(project.join(name).parent().unwrap()).unwrap();
    fs::create_dir(&snapshot).unwrap();
    fs::write(project.join(name), text).unwrap();
    Scan {
        project: &project,
        masker: &fixed(),
        hide_git_dir: true,
    }
    .snapshot(&snapshot)
    .unwrap();
    fs::read(snapshot.join(name)).unwrap()
}

/// What stands between « and » must be redacted, and nothing else: also with CRLF, with a BOM, and without the last newline.
#[track_caller]
fn check(name: &str, marked: &str) {
    for marked in [
        marked.to_owned(),
        marked.replace('\n', "\r\n"),
        format!("\u{feff}{marked}"),
        marked.trim_end().to_owned(),
    ] {
        let parts = marked.split(['«', '»']).enumerate();
        let expected: String = parts
            .map(|(index, part)| if index % 2 == 0 { part } else { PLACEHOLDER })
            .collect();
        let redacted = redact(name, marked.replace(['«', '»'], "").as_bytes());
        assert_eq!(String::from_utf8(redacted).unwrap(), expected, "{name}");
    }
}

#[test]
fn dotenv() {
    let text = format!(
        r#"DB_PASSWORD=«hunter2»
export API_KEY=«abc def» # rotated
  SESSION_SECRET = "«say \"hi\" # not a comment»"
stripe_key='«a"b\»'
ADMIN_PASS=«'it'\''s'»
JWT_SECRET=`«tick»`
SMTP_PASSWORD: «colon»
PGPASSWORD=«pa#ss;word»
SIGNING_KEY="«first
second=2»"
LONG_TOKEN=«one\
two»
# OLD_PASSWORD=«still valid»
#export GITHUB_TOKEN="«abc»"
SECRET_KEY_BASE=«0123»
REDIS_PASSWORD=${{OTHER:-«fallback»}}
DATABASE_URL=postgres://app:«p@ss»@db:5432/app
SQL="Server=db;User Id=sa;Password=«s3»;Encrypt=true"
ACCOUNT='{{"type":"service","client_secret":"«inner»"}}'
MYSTERY=«{}»
# The password: ask the team
PORT=3000
EMPTY_PASSWORD=
QUOTED_PASSWORD="" # none
LINKED_SECRET=${{API_KEY}}
TOKEN_TTL=3600
MAX_TOKENS=4096
AUTH_ENABLED=true
PASSWORD_FILE=/run/secrets/db
GOOGLE_APPLICATION_CREDENTIALS=./service.json
PUBLIC_KEY={}
AUTHOR=someone
"#,
        noise(32),
        noise(24)
    );
    for name in [
        ".env",
        "app/.env.production",
        "Prod.ENV",
        ".env~",
        "#.env#",
        ".env.local.bak",
        ".envrc",
        ".env copy",
    ] {
        check(name, &text);
    }
}

#[test]
fn an_unclosed_quote_shelters_nothing() {
    let redacted = redact(
        ".env",
        b"NAME=\"oops\nA_SECRET=\"first\nB_SECRET=\"second\"\nC_SECRET='third",
    );
    let redacted = String::from_utf8(redacted).unwrap();
    assert!(
        ["first", "second", "third"]
            .iter()
            .all(|secret| !redacted.contains(secret)),
        "{redacted}"
    );
}

#[test]
fn json() {
    check(
        "config.json",
        r#"{"db":{"user":"app","password":"«a\"b\\»"},"prompt":"Enter password: ","next":"x",
  "apiKey"
    : "«k»", // "oldPassword": "«commented»",
  /* it's a comment */ "api_keys": ["«one»", "«two»"],
  "env": [{"name": "DB_PASSWORD", "value": "«v»"}, {"name": "PORT", "value": "80"}],
  "auths": {"registry": {"auth": "«dXNlcjpwYXNz0»"}},
  "headers": {"Authorization": "«Bearer abc123def456»"},
  "connection": "Host=db;Password=«pw»",
  "root_password": {"value": "«v»", "type": "string", "pattern": "^[a-z0-9]+$", "docs": "see-rfc-1234"},
  "token": "keyword", "key": "ctrl+c", "secret": null, "password_length": 12, "use_password": true
}
"#,
    );
    check(
        "package.json",
        "{\"js-tokens\": \"^4.0.0\", \"secret\": \"1.0.0-beta.12\", \"password\": \"latest\"}\n",
    );
    check("locales/en.json", "{\"password\": \"Password\"}\n");
}

#[test]
fn a_number_becomes_a_string_so_that_the_file_parses() {
    let json: serde_json::Value =
        serde_json::from_slice(&redact("a.json", br#"{"password":123456}"#)).unwrap();
    assert_eq!(json["password"], PLACEHOLDER);
    let toml: toml::Table = toml::from_slice(&redact("a.toml", b"password=123456")).unwrap();
    assert_eq!(toml["password"].as_str(), Some(PLACEHOLDER));
}

#[test]
fn yaml() {
    check(
        "compose.yml",
        r#"password: «plain words» # comment
db:
  "password" : '«it''s»'
  client_secret: &shared "«quoted»"
  other_password: *shared
  private_key: |-
    «line one

    line two»
  api_key:
    «next-line»
  passphrase: «folded
    further»
  inline: {user: a, password: «b c», port: 1}
  # password: «old»
  api_keys:
  - «one»
  - "«two»"
  port: 5432
environment:
  - POSTGRES_PASSWORD=«pg»
  - "REDIS_PASSWORD=«rd»"
  - name: API_TOKEN
    value: «tok»
  - {name: DB_PASSWORD, value: «flow»}
secrets:
  - db_password
token: ${{ secrets.TOKEN }}
id-token: write
admin_password: "{{ vault_password }}"
db_password: !Ref Parameter
secret:
  secretName: tls
ci-pass:
  needs:
    - check_x86
"#,
    );
    check(
        "k8s.yaml",
        "kind: Secret\ndata:\n  anything: «YWJj»\n  more: «YQ==»\ntype: Opaque\n",
    );
    check(
        ".kube/config",
        "users:\n- user:\n    client-key-data: «TFMwdA==»\n    token: «abcd1234»\n",
    );
}

#[test]
fn toml() {
    check(
        "settings.toml",
        r#"password = "«a # b»" # it's mine
[db]
auth.password='«c:\»'
server = { host = "h", api_key = "«k»" }
private_key = """
«one
two»
"""
# secret = "«old»"
passwords = [
  "«x»",
]
[credentials]
service = "«abcd1234efgh»"
region = "eu-west-1"
"#,
    );
    check(
        "Cargo.toml",
        "[dependencies]\nsecret = \"1\"\nrpassword = \"7.3\"\n",
    );
}

#[test]
fn ini_and_its_relatives() {
    check(
        "app.ini",
        "[db]\npassword = «two words» ; comment\nAPI Key: «k»\nsecret=«first\n  second»\n; password=«old»\nuser = app\npasswd =\n  «below»\n",
    );
    check(
        "application.properties",
        "spring.datasource.password=«pw»\nmail.password:«tight»\napp.secret=${APP_SECRET}\n",
    );
    check(
        ".aws/credentials",
        "[default]\naws_secret_access_key = «abc/def»\nregion = x\n",
    );
    check(
        ".npmrc",
        "//registry.example/:_authToken=«abc»\n_auth=«YTpi==»\n//other/:_password=\"«cA==»\"\n//ci/:_authToken=${NPM_TOKEN}\nalways-auth=true\n",
    );
    check("redis.conf", "port 6379\nrequirepass «pw»\n");
}

#[test]
fn small_formats() {
    check(
        ".netrc",
        "machine a login me password «one»\nmachine b\n  password \"«two words»\"\n  account «three»\n",
    );
    check(".pgpass", "db:5432:app:me:«pa:ss»\n");
    check(".git-credentials", "https://me:«password»@example.org\n");
    check("config/master.key", "«0123abcd»\n");
    check("secrets/db", "«hunter2»\n");
    check(
        "settings.xml",
        "<server><password>«pw»</password><id>x</id><a apiKey=\"«k»\"/>\n<add key=\"DbPassword\" value=\"«v»\"/></server>\n",
    );
    check(
        "deploy.sh",
        "export API_KEY=\"«abc123def456»\"\nPASSWORD=\"$1\"\nTOKEN=$(cat f)\n",
    );
}

#[test]
fn private_keys() {
    let (begin, end) = (
        ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" "),
        "-----END RSA PRIVATE KEY-----",
    );
    let line = noise(64);
    check(
        "id_rsa",
        &format!("{begin}\n«{line}\n{line}\nab==»\n{end}\n"),
    );
    check(
        "notes.md",
        &format!("{begin}\nProc-Type: 4,ENCRYPTED\n\n«{line}\nab==»\n{end}\n"),
    );
    check(
        "a.py",
        &format!("key = '{begin}\\n«{line}\\n{line}\\nab==»\\n{end}\\n'\n"),
    );
    check(
        "A.java",
        &format!(
            "k = \"{begin}\\n\" +\n \"«{line}»\\n\" +\n \"«{line}»\\n\" +\n \"«ab==»\\n\" + \"{end}\";\n"
        ),
    );
    check(
        "pem.rs",
        &format!("const BEGIN: &str = \"{begin}\";\nconst END: &str = \"{end}\";\n"),
    );
    check(
        "cert.pem",
        &format!("-----BEGIN CERTIFICATE-----\n{line}\n-----END CERTIFICATE-----\n"),
    );
}

#[test]
fn tokens_and_urls_in_any_text() {
    let shapes = [
        ("ghp_", 36),
        ("github_pat_", 82),
        ("sk-ant-api03-", 90),
        ("sk-", 48),
        ("sk_live_", 24),
        ("xoxb-1-", 30),
        ("AIza", 35),
        ("npm_", 36),
        ("glpat-", 20),
        ("hf_", 34),
    ];
    let mut tokens: Vec<_> = shapes
        .iter()
        .map(|(prefix, length)| format!("{prefix}{}", noise(*length)))
        .collect();
    tokens.push(format!("AKIA{}", noise(16).to_uppercase()));
    tokens.push(format!("eyJ{0}.eyJ{0}.{0}", noise(20)));
    check(
        "main.rs",
        &tokens
            .iter()
            .map(|token| format!("call(\"«{token}»\");\n"))
            .collect::<String>(),
    );
    check(
        "README",
        "see amqp://guest:«hunter2»@broker/ and redis://:«p%40ss»@cache\n",
    );
    check(
        "code.py",
        &format!(
            "password = read()\nf'pg://{{u}}:{{p}}@h'\n'http://user:password@h' 'http://h:80/a@b'\ntask-{}\nghp_{}\n",
            noise(40),
            "x".repeat(36)
        ),
    );
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "password", "name", "value", "x", "=", ":", ": ", " ", "\n", "\r", "\n  ", "\"", "'", "\"\"\"",
    "\\", "#", "//", "- ", "{", "}", "[", "]", ",", "|", "&", "!!", "${", ":-", "<", ">", "://",
    "@", "é", "export ", "1234", ";", "\x0c", "kind: Secret\ndata:", "secrets:\n",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_dotenv_secret_is_found_after_any_garbage(texts in prop::collection::vec(prop::collection::vec(prop::sample::select(PIECES), 0..24), 8)) {
        let directory = tempfile::tempdir().unwrap();
        let project = directory.path().canonicalize().unwrap();
        for (index, text) in texts.iter().map(|pieces| pieces.concat()).enumerate() {
            for extension in ["json", "yaml", "toml", "ini", "xml", "sh", "key", "env"] {
                fs::write(project.join(format!("{index}.{extension}")), &text).unwrap();
            }
            fs::write(project.join(".netrc"), &text).unwrap();
            fs::write(project.join(format!("last{index}.env")), format!("{text}\nPASSWORD=last")).unwrap();
        }
        let report = Scan { project: &project, masker: &fixed(), hide_git_dir: true }.preview().unwrap();
        for (index, text) in texts.iter().enumerate() {
            let file = report.redacted.iter().find(|file| file.path == *format!("last{index}.env")).unwrap();
            let end = text.concat().len() + "\nPASSWORD=last".len();
            let last = &file.secrets.last().unwrap().range;
            prop_assert!(last.end == end && last.len() >= 4);
        }
    }
}
