//! Whether a browser gets its own sandbox, and what would give it one.

use super::Subject;
use super::answer::Answer;
use super::remedy::Remedies;
use crate::plan::Key;
use crate::plan::browser::Obstacle;

/// What `why` takes as this question.
pub const NAMES: [&str; 4] = ["browser", "chrome", "chromium", "firefox"];

pub fn answer(subject: &Subject) -> Answer {
    let mut answer = Answer {
        kind: "browser",
        subject: "sandbox".into(),
        ..Answer::default()
    };
    let Some(obstacles) = &subject.plan.browser_obstacles else {
        answer.verdict = "unknown".into();
        answer
            .reasons
            .push("an older release made this container, and did not record it".into());
        return answer;
    };
    answer.allowed = obstacles.is_empty();
    if answer.allowed {
        answer.verdict = "works".into();
        answer
            .reasons
            .push("seccomp, AppArmor and the host's sysctls allow what it needs".into());
    } else {
        answer.verdict = "will not work".into();
        tell_of(obstacles, &mut answer);
    }
    answer
}

fn tell_of<'a>(obstacles: impl IntoIterator<Item = &'a Obstacle>, answer: &mut Answer) {
    for obstacle in obstacles {
        answer.reasons.push(obstacle.cause());
        let remedy = match obstacle {
            Obstacle::OurSeccomp { .. } => Remedies::set(Key::Seccomp, "chrome"),
            other => Remedies::advice(other.remedy()),
        };
        answer.remedy = std::mem::take(&mut answer.remedy).and(&remedy);
    }
}

/// Whoever asks about a call that is denied to the browser needs the browser's remedy, and no wider one.
pub fn amend_call(call: &str, subject: &Subject, answer: &mut Answer) {
    let concerns_call = |obstacle: &&Obstacle| match obstacle {
        Obstacle::OurSeccomp { calls, .. } | Obstacle::EngineSeccomp { calls, .. } => {
            calls.iter().any(|denied| denied == call)
        }
        Obstacle::Root => false,
        _ => matches!(call, "clone" | "unshare"),
    };
    let all = subject.plan.browser_obstacles.iter().flatten();
    let obstacles: Vec<&Obstacle> = all.filter(concerns_call).collect();
    if obstacles
        .iter()
        .all(|it| matches!(it, Obstacle::OurSeccomp { .. }))
    {
        return;
    }
    answer.allowed = false;
    answer.remedy = Remedies::default();
    answer
        .reasons
        .push("a browser's sandbox will not work:".into());
    tell_of(obstacles, answer);
}
