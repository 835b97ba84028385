//! Translates the properties of TLS and SASL.

use rdkafka::ClientConfig;
use regex::Regex;
use wellhead_core::Result;

use super::misconfigured;
use super::properties::{Given, refusal, set};

const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// The property that is given, and librdkafka's name for it.
const TLS: &[(&str, &str)] = &[
    ("ssl.ca.location", "ssl.ca.location"),
    ("ssl.ca.pem", "ssl.ca.pem"),
    ("ssl.certificate.location", "ssl.certificate.location"),
    ("ssl.certificate.pem", "ssl.certificate.pem"),
    ("ssl.crl.location", "ssl.crl.location"),
    ("ssl.key.location", "ssl.key.location"),
    ("ssl.key.password", "ssl.key.password"),
    ("ssl.key.pem", "ssl.key.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// Leaves in `given` what the protocol has no use for.
pub(super) fn translate(given: &mut Given<'_>, native: &mut ClientConfig) -> Result<()> {
    let protocol = given
        .choice("security.protocol", PROTOCOLS)?
        .unwrap_or("PLAINTEXT");
    native.set("security.protocol", protocol);
    if protocol.ends_with("SSL") {
        tls(given, native)?;
    }
    if protocol.starts_with("SASL") {
        sasl(given, native)?;
    }
    Ok(())
}

/// Why a property was left, if it is one of these.
pub(super) fn why_not(name: &str) -> Option<&'static str> {
    match name.split_once('.')? {
        ("ssl", "truststore.password") => Some("a trust store is a PEM file, which has none"),
        ("ssl", "keystore.password") => Some("only a PKCS12 ssl.keystore.location has one"),
        ("ssl", _) => Some("it is not supported, or security.protocol has no SSL"),
        ("sasl", _) => Some("it is not supported, or security.protocol has no SASL"),
        _ => None,
    }
}

fn tls(given: &mut Given<'_>, native: &mut ClientConfig) -> Result<()> {
    for (name, theirs) in TLS {
        given.pass(name, native, theirs)?;
    }
    // Java takes a store of no type for its own format, JKS.
    let trust = given
        .take("ssl.truststore.type")
        .map(|kind| kind.trim().to_uppercase());
    let location = given.take("ssl.truststore.location");
    if trust
        .as_deref()
        .or(location.and(Some("JKS")))
        .is_some_and(|kind| kind != "PEM")
    {
        return Err(refusal(
            "ssl.truststore.type",
            "must be PEM, and ssl.truststore.location a PEM file. `keytool -list -rfc` prints one of a Java store.",
        ));
    }
    if let Some(path) = location {
        set(native, "ssl.truststore.location", "ssl.ca.location", path)?;
    }
    if native
        .get("ssl.ca.location")
        .or(native.get("ssl.ca.pem"))
        .is_none()
    {
        // The OpenSSL that is linked in does not know where this system keeps its roots.
        native.set("ssl.ca.location", "probe");
    }

    let name = "ssl.keystore.location";
    match (
        given.choice("ssl.keystore.type", &["PEM", "PKCS12"])?,
        given.take(name),
    ) {
        (_, None) => {}
        (Some("PEM"), Some(path)) => {
            set(native, name, "ssl.certificate.location", path)?;
            set(native, name, "ssl.key.location", path)?;
        }
        (Some(_), Some(path)) => {
            set(native, name, name, path)?;
            given.pass("ssl.keystore.password", native, "ssl.keystore.password")?;
        }
        (None, Some(_)) => {
            let why = "needs an ssl.keystore.type of PEM or PKCS12. `keytool -importkeystore` converts JKS.";
            return Err(refusal(name, why));
        }
    }
    let name = "ssl.endpoint.identification.algorithm";
    if let Some("" | "none") = given.choice(name, &["https", "", "none"])? {
        native.set(name, "none");
    }
    Ok(())
}

fn sasl(given: &mut Given<'_>, native: &mut ClientConfig) -> Result<()> {
    for name in ["sasl.mechanism", "sasl.mechanisms"] {
        if let Some(mechanism) = given.choice(name, MECHANISMS)? {
            set(native, name, "sasl.mechanism", mechanism)?;
        }
    }
    if native.get("sasl.mechanism").is_none() {
        return Err(refusal(
            "sasl.mechanism",
            format_args!("is needed: one of {MECHANISMS:?}"),
        ));
    }
    given.pass("sasl.username", native, "sasl.username")?;
    given.pass("sasl.password", native, "sasl.password")?;
    if let Some(text) = given.take("sasl.jaas.config") {
        for (option, value) in login(text)? {
            set(
                native,
                "sasl.jaas.config",
                &format!("sasl.{option}"),
                &value,
            )?;
        }
    }
    if native
        .get("sasl.username")
        .and(native.get("sasl.password"))
        .is_none()
    {
        return Err(refusal(
            "sasl.jaas.config",
            "with a username and a password is needed, or sasl.username and sasl.password",
        ));
    }
    Ok(())
}

/// The two options of a JAAS entry for PLAIN or SCRAM.
fn login(text: &str) -> Result<[(&str, String); 2]> {
    let option = r#"(username|password)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)"#;
    let module = r"[\w.]*(?:Plain|Scram)LoginModule\s+(?i:required|requisite|sufficient|optional)";
    let entry = Regex::new(&format!(r"(?s)^\s*{module}\s+{option}\s+{option}\s*;?\s*$"))
        .map_err(misconfigured)?;
    let Some(found) = entry.captures(text) else {
        let form = r#"must have the form: ...PlainLoginModule required username="..." password="..."; (or ScramLoginModule)"#;
        return Err(refusal("sasl.jaas.config", form));
    };
    let (_, [first, first_value, second, second_value]) = found.extract();
    Ok([
        (first, unquoted(first_value)),
        (second, unquoted(second_value)),
    ])
}

fn unquoted(value: &str) -> String {
    let mut rest = value.chars();
    if !value.starts_with(['"', '\'']) {
        return value.to_owned();
    }
    (_, _) = (rest.next(), rest.next_back());
    std::iter::from_fn(|| match rest.next()? {
        '\\' => rest.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        }),
        plain => Some(plain),
    })
    .collect()
}
