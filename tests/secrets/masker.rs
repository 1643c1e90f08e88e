//! The environment, the placeholders and the options.

use construct_runc::tested::secrets::{MaskStyle, Masker, Options, PLACEHOLDER};

use crate::noise;

#[test]
fn environment() {
    let token = format!("ghp_{}", noise(36));
    let mut env = [
        "DB_PASSWORD=a=b".to_owned(),
        format!("INNOCENT=x {token}"),
        "URL=mysql://me:pw@db".to_owned(),
        "JAVA_OPTS=-Xmx1g -Ddb.password=pw -ea".to_owned(),
        "AGENT_API_KEY=mine".to_owned(),
        "PWD=/workspace".to_owned(),
        "PATH=/usr/local/sbin:/usr/bin".to_owned(),
        "HOSTNAME=0a1b2c3d4e5f".to_owned(),
        "SSH_AUTH_SOCK=/run/agent".to_owned(),
        format!("PYTHON_SHA256={}", "a1".repeat(32)),
        "NO_VALUE".to_owned(),
    ];
    let untouched = env[4..].to_vec();
    let options = Options {
        mask_style: MaskStyle::Fixed,
        passthrough_vars: vec!["AGENT_*".into()],
        ..Options::default()
    };
    let masker = Masker::new(options).unwrap();
    assert_eq!(
        masker.mask_env(&mut env),
        ["DB_PASSWORD", "INNOCENT", "URL", "JAVA_OPTS"]
    );
    assert_eq!(
        env[..4].join("\n").replace(PLACEHOLDER, "*"),
        "DB_PASSWORD=*\nINNOCENT=x *\nURL=mysql://me:*@db\nJAVA_OPTS=-Xmx1g -Ddb.password=* -ea"
    );
    assert_eq!(env[4..], untouched);
    assert!(masker.mask_env(&mut env).is_empty());
}

#[test]
fn the_hash_is_keyed_for_each_container() {
    let mask = |masker: &Masker, entry: &str| {
        let mut env = [entry.to_owned()];
        masker.mask_env(&mut env);
        env[0].split_once('=').unwrap().1.to_owned()
    };
    let [one, other] = [(); 2].map(|()| Masker::new(Options::default()).unwrap());
    let saved: Masker = serde_json::from_str(&serde_json::to_string(&one).unwrap()).unwrap();
    assert_eq!(mask(&one, "PASSWORD=a"), mask(&saved, "API_KEY=a"));
    assert_ne!(mask(&one, "PASSWORD=a"), mask(&one, "PASSWORD=b"));
    assert_ne!(mask(&one, "PASSWORD=a"), mask(&other, "PASSWORD=a"));
}

#[test]
fn a_bad_glob_is_refused() {
    let bad = || vec!["a[".to_owned()];
    for (options, setting) in [
        (
            Options {
                deny_paths: bad(),
                ..Options::default()
            },
            "deny_paths",
        ),
        (
            Options {
                allow_paths: bad(),
                ..Options::default()
            },
            "allow_paths",
        ),
        (
            Options {
                passthrough_vars: bad(),
                ..Options::default()
            },
            "passthrough_vars",
        ),
    ] {
        let error = format!("{:#}", Masker::new(options).err().unwrap());
        assert!(error.contains(setting) && error.contains("a["), "{error}");
    }
}
