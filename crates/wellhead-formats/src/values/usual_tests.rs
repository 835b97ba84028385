//! The quick way through a value gives what the general rules do.

use arrow_schema::Field;

use super::*;
use crate::values::Calendar;
use crate::{DecimalMark, Decoding};

fn spellings() -> [Spelling; 4] {
    let of = |mark, zone: &str, format: Option<&str>| {
        let settings = Decoding {
            timezone: zone.into(),
            date_format: format.map(Into::into),
            ..Decoding::default()
        };
        Spelling::new(mark, Calendar::new(&settings).unwrap())
    };
    let mut doubted = of(None, "UTC", Some("%Y-%d-%mT%H:%M:%SZ"));
    doubted.doubt_the_point();
    let comma = of(Some(DecimalMark::Comma), "Europe/Paris", None);
    [
        of(None, "UTC", None),
        of(Some(DecimalMark::Point), "UTC", None),
        comma,
        doubted,
    ]
}

#[test]
fn usual_spellings_are_read_as_the_general_rules_read_them() {
    let time = DataType::Timestamp(TimeUnit::Microsecond, None);
    let samples = [
        (DataType::Boolean, "true"),
        (DataType::Boolean, "False"),
        (DataType::UInt8, "255"),
        (DataType::Int64, "-922337203685477580"),
        (DataType::Float64, "-0.0"),
        (DataType::Float64, "1.234"),
        (DataType::Float64, "9007199254.7409"),
        (DataType::Utf8, "a-"),
        (time.clone(), "1969-12-31T23:59:59.999999999Z"),
        (time.clone(), "0002-01-01 00:00:00+23:59"),
        (time.clone(), "9998-12-31T23:59:59.5-01:30"),
        (time, "2024-02-29T02:30:50"),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for ((kind, sample), spelling) in samples.iter().flat_map(|it| spellings().map(|s| (it, s))) {
        let field = Arc::new(Field::new("x", kind.clone(), true));
        let [mut quick, mut general] = [(); 2].map(|()| Column::new(&field, 1).unwrap());
        for _ in 0..3000 {
            let mut text = sample.to_string();
            for _ in 0..random.usize(..4) {
                let at = random.usize(..=text.len());
                let end = text.len().min(at + random.usize(..2));
                let new = random
                    .choice("0123456789012369.,-+:TZ e\\".bytes())
                    .map(char::from);
                text.replace_range(
                    at..end,
                    &String::from_iter(new.filter(|_| random.u8(..) > 40)),
                );
            }
            let quoted = format!("\"{text}\"");
            let in_json = [&text, &quoted].into_iter().filter(|it| it.trim() == *it);
            let in_json = in_json.filter(|it| json::parse_json(it).is_some());
            for cell in in_json.map(|it| Cell::Json(it)).chain([Cell::Field(&text)]) {
                let outcomes = [
                    quick.push(cell, &spelling),
                    general.push_any(cell, &spelling),
                ];
                assert_eq!(outcomes[0].is_ok(), outcomes[1].is_ok(), "{cell:?}");
                assert_eq!(quick.numbers.last(), general.numbers.last(), "{cell:?}");
            }
        }
        assert_eq!(
            (quick.data, quick.is_valid),
            (general.data, general.is_valid)
        );
    }
}
