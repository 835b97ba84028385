//! A schema as it is typed on the command line: `user:str,amount:float,note:str?`.

use std::sync::Arc;

use wellhead_formats::arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use wellhead_formats::decimal_field;

fn field(text: &str) -> Result<Field, String> {
    let (name, kind) = text.rsplit_once(':').unwrap_or((text, "str"));
    let (name, kind) = (name.trim(), kind.trim().to_lowercase());
    let is_optional = kind.ends_with('?');
    let kind = match kind.strip_suffix('?').unwrap_or(&kind) {
        _ if name.is_empty() => {
            return Err("each field needs a name, as in user:str,amount:float".into());
        }
        "str" => DataType::Utf8,
        "bytes" => DataType::Binary,
        "int" => DataType::Int64,
        "float" => DataType::Float64,
        "bool" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        "decimal" => return Ok(decimal_field(name, is_optional)),
        other => {
            return Err(format!(
                "{other:?} is not one of str, bytes, int, float, bool, decimal, date and timestamp"
            ));
        }
    };
    Ok(Field::new(name, kind, is_optional))
}

pub(crate) fn parse(text: &str) -> Result<SchemaRef, String> {
    let fields = text.split(',').map(field).collect::<Result<Vec<_>, _>>()?;
    Ok(Arc::new(Schema::new(fields)))
}
