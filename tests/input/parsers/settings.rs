//! The config file, `--set` and annotations.

use std::collections::HashMap;
use std::path::Path;

use construct_runc::tested::settings::{self, Choice, ConfigFile, NetworkMode, Settings};

const CONFIG_FILE: &str = r#"profile = "mine"
hidden = ["/etc/shadow"]
[profiles.mine]
extends = "strict"
network = "strict"
allowed_domains = ["*.example.test", "a.test"]
allowed_ips = ["192.0.2.0/24"]
"#;

pub fn examples() -> Vec<Vec<u8>> {
    vec![
        format!("{CONFIG_FILE}---\nwritable=/data\n---\nnetwork=offline\nhidden=/a,/b").into(),
        "---\ncapabilities=CHOWN\ndeny_exec=/bin/su\n---\nprofile=strict\nephemeral=true".into(),
        "profile = 'service'\n---\nblocked_ips=10.0.0.0/8\n---\nhide_secrets=true".into(),
    ]
}

/// The input is a config file, the host's assignments and the annotations, with `---` between them.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut parts = text.split("---\n");
    let [file, hosts, asked] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let Ok(file) = ConfigFile::parse(file.as_bytes()) else {
        return false;
    };
    let hosts = hosts.lines().chain(["trust_annotations=false"]);
    let choice = Choice {
        profile: None,
        assignments: &hosts.map(String::from).collect::<Vec<_>>(),
    };
    let annotations = asked.lines().filter_map(|line| line.split_once('='));
    let annotations = annotations.map(|(key, text)| (format!("construct.{key}"), text.into()));
    let (Ok(Some(host)), Ok(resolved)) = (
        settings::resolve(&file, &choice, &HashMap::new()),
        settings::resolve(&file, &choice, &annotations.collect()),
    ) else {
        return false;
    };
    let resolved = resolved.expect("still hardened");
    assert_no_looser(&resolved, &host);
    resolved.network_rules().is_ok()
}

pub fn assert_no_looser(resolved: &Settings, host: &Settings) {
    let mut values = vec!["unlisted".to_owned()];
    for it in [resolved, host] {
        let lists = [
            &it.allowed_domains,
            &it.allowed_ips,
            &it.blocked_domains,
            &it.blocked_ips,
            &it.deny_exec,
        ];
        values.extend(lists.into_iter().flatten().cloned());
        values.extend(it.hidden.iter().map(|path| path.display().to_string()));
    }
    let (mut gained, allowed) = (freedoms(resolved, &values), freedoms(host, &values));
    gained.retain(|freedom| !allowed.contains(freedom));
    assert!(gained.is_empty(), "gained {gained:?}");
    assert_eq!(resolved.project, host.project);
}

/// All that the settings allow or fail to deny, written without the runtime's own comparison.
fn freedoms(settings: &Settings, values: &[String]) -> Vec<String> {
    let mut all = Vec::new();
    let mut steps = |name: &str, count: usize| {
        all.extend((0..count).map(|step| format!("{name} {step}")));
    };
    steps("landlock", settings.landlock as usize);
    steps("other_mounts", settings.other_mounts as usize);
    steps("map_owner", settings.map_owner as usize);
    steps("network", settings.network as usize);
    steps("image", settings.writable_image.into());
    steps("setuid_files", settings.setuid_files.into());
    steps("git", (!settings.protect_git).into());
    steps("trust", settings.trust_annotations.into());
    steps("real project", (!settings.is_ephemeral()).into());
    steps("secrets", (!settings.hide_secrets).into());
    steps("history", (!settings.hides_git_dir()).into());
    match settings.seccomp.to_string().as_str() {
        "strict" => {}
        "chrome" => steps("seccomp", 1),
        "nested" => steps("seccomp", 2),
        file => steps(file, 1),
    }
    all.extend(settings.capabilities.iter().map(|it| it.to_string()));
    all.extend(settings.host_ports.iter().map(|it| format!("port {it}")));
    let paths = settings.writable.iter().chain(&settings.tool_dirs);
    all.extend(paths.map(|path| format!("write {path:?}")));
    for value in values {
        let named = |list: &[String]| list.iter().any(|item| item == value);
        let allowed = named(&settings.allowed_domains) || named(&settings.allowed_ips);
        let blocked = named(&settings.blocked_domains) || named(&settings.blocked_ips);
        let reaches = match settings.network {
            NetworkMode::Offline => false,
            NetworkMode::Strict => allowed && !blocked,
            NetworkMode::Public | NetworkMode::Permissive => !blocked,
        };
        let sees = !settings.hidden.iter().any(|path| path == Path::new(value));
        let acts = [
            ("reach", reaches),
            (
                "reach if private",
                reaches
                    && (settings.network == NetworkMode::Permissive
                        || named(&settings.allowed_ips)),
            ),
            ("see", sees),
            ("run", !named(&settings.deny_exec)),
        ];
        all.extend(
            acts.iter()
                .filter(|it| it.1)
                .map(|it| format!("{} {value}", it.0)),
        );
    }
    all
}
