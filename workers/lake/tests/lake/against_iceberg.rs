//! Random manifests and lists of each format version, written by the `iceberg` crate and read by it and by us.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{
    self, DataContentType, DataFile, DataFileBuilder, DataFileFormat, FormatVersion, Literal, ManifestEntry,
    ManifestFile, ManifestListWriter, ManifestWriterBuilder, NestedField, PartitionSpec, PrimitiveLiteral,
    PrimitiveType, Schema, Transform, Type,
};
use icesweep_lake::manifest::{Content, ContentFile, Datum, FileEntry};
use icesweep_lake::metadata::Snapshot;
use icesweep_lake::{Place, Table};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::Fixture;

const SEEDS: u64 = 60;
const SNAPSHOT_ID: i64 = 7;
const SEQUENCE: i64 = 1 << 40;
const DELETED_PATH: i32 = 2_147_483_546;

#[tokio::test]
async fn random_manifests_read_the_same_as_through_the_iceberg_crate() {
    let fixture = Fixture::new().await;
    let table = fixture.load().await;
    let mut compared = 0;
    for seed in 0..SEEDS {
        let version = [FormatVersion::V1, FormatVersion::V2, FormatVersion::V3][seed as usize % 3];
        let list = fixture.sample.folder.join(format!("list-{seed}.avro"));
        Writer { random: StdRng::seed_from_u64(seed), version }.list(&list).await;
        println!("seed {seed}");
        compared += compare(&table, &list, version).await;
    }
    assert!(compared > 200, "{compared}");
}

/// Returns how many live entries there were.
async fn compare(table: &Table, list: &Path, version: FormatVersion) -> usize {
    let snapshot = Snapshot { manifest_list: Some(list.display().to_string()), ..Snapshot::default() };
    let ours = table.read_manifest_list(&snapshot).await.unwrap().manifests;
    let theirs = spec::ManifestList::parse_with_version(&fs::read(list).unwrap(), version).unwrap();
    assert_eq!(ours.len(), theirs.entries().len());
    let mut compared = 0;
    for (manifest, listed) in ours.into_iter().zip(theirs.entries()) {
        assert_eq!(manifest.place.as_str(), listed.manifest_path);
        assert_eq!(manifest.spec_id, Some(listed.partition_spec_id.into()));
        let theirs = spec::Manifest::parse_avro(&fs::read(&listed.manifest_path).unwrap()).unwrap();
        let live: Vec<&ManifestEntry> = theirs.entries().iter().map(Arc::as_ref).filter(|e| e.is_alive()).collect();
        let files: Vec<ContentFile> = live.iter().map(|entry| content_file(entry.data_file())).collect();
        assert_eq!(table.read_manifest(manifest.clone()).await.unwrap().live_files, files);

        let ours = table.read_entries(manifest, Some(1)).await.unwrap();
        assert_eq!(ours.len(), live.len());
        for (ours, entry) in ours.iter().zip(live) {
            assert_eq!(ours.sequence, entry.sequence_number().unwrap_or(listed.sequence_number));
            compare_entry(ours, entry.data_file(), &theirs.metadata().partition_spec);
            compared += 1;
        }
    }
    compared
}

fn content_file(file: &DataFile) -> ContentFile {
    let content = match file.content_type() {
        DataContentType::Data => Content::Data,
        DataContentType::PositionDeletes => Content::PositionDeletes,
        DataContentType::EqualityDeletes => Content::EqualityDeletes,
    };
    ContentFile { place: Place::parse(file.file_path()).unwrap(), size: file.file_size_in_bytes(), content }
}

fn compare_entry(ours: &FileEntry, theirs: &DataFile, spec: &PartitionSpec) {
    let ContentFile { place, size, content } = content_file(theirs);
    let size = theirs.content_size_in_bytes().map_or(size, |size| size as u64);
    assert_eq!((ours.place.to_string(), ours.size, ours.content), (place.to_string(), size, content));
    assert_eq!((ours.rows as u64, ours.offset), (theirs.record_count(), theirs.content_offset()));
    assert_eq!(ours.referenced, theirs.referenced_data_file());

    let column = if content == Content::Data { 1 } else { DELETED_PATH };
    let bytes = |bound: Option<&spec::Datum>| bound.map(|bound| bound.to_bytes().unwrap().to_vec());
    assert_eq!(ours.bounds.lower, bytes(theirs.lower_bounds().get(&column)));
    assert_eq!(ours.bounds.upper, bytes(theirs.upper_bounds().get(&column)));
    assert_eq!(ours.bounds.nulls, theirs.null_value_counts().get(&column).map(|count| *count as i64));

    assert_eq!(ours.partition.spec_id, i64::from(spec.spec_id()));
    for (field, value) in spec.fields().iter().zip(theirs.partition().iter()) {
        assert_eq!(ours.partition.value(field.field_id.into()), Some(&datum(value)), "{}", field.name);
    }
}

fn datum(value: Option<&Literal>) -> Datum {
    match value.and_then(Literal::as_primitive_literal) {
        None => Datum::Null,
        Some(PrimitiveLiteral::Boolean(flag)) => Datum::Number(flag.into()),
        Some(PrimitiveLiteral::Int(number)) => Datum::Number(number.into()),
        Some(PrimitiveLiteral::Long(number)) => Datum::Number(number),
        Some(PrimitiveLiteral::Float(number)) => Datum::Number(f64::from(number.0).to_bits() as i64),
        Some(PrimitiveLiteral::Double(number)) => Datum::Number(number.0.to_bits() as i64),
        Some(PrimitiveLiteral::String(text)) => Datum::Bytes(text.into()),
        Some(PrimitiveLiteral::Binary(bytes)) => Datum::Bytes(bytes),
        Some(PrimitiveLiteral::Int128(number)) => Datum::Bytes(number.to_be_bytes().into()),
        Some(other) => panic!("{other:?} is never written"),
    }
}

struct Writer {
    random: StdRng,
    version: FormatVersion,
}

impl Writer {
    async fn list(&mut self, path: &Path) {
        let mut manifests = Vec::new();
        for index in 0..self.random.random_range(0..4) {
            manifests.push(self.manifest(&format!("{}-m{index}", path.display())).await);
        }
        let output = FileIO::new_with_fs().new_output(path.to_string_lossy()).unwrap().writer().await.unwrap();
        let mut writer = match self.version {
            FormatVersion::V1 => ManifestListWriter::v1(output, SNAPSHOT_ID, None),
            FormatVersion::V2 => ManifestListWriter::v2(output, SNAPSHOT_ID, None, SEQUENCE),
            FormatVersion::V3 => ManifestListWriter::v3(output, SNAPSHOT_ID, None, SEQUENCE, Some(0)),
        };
        writer.add_manifests(manifests.into_iter()).unwrap();
        writer.close().await.unwrap();
    }

    async fn manifest(&mut self, path: &str) -> ManifestFile {
        let kinds: Vec<PrimitiveType> = (0..self.random.random_range(1..7)).map(|_| self.kind()).collect();
        let columns = (1..).zip(&kinds).map(|(id, kind)| (id, Type::Primitive(kind.clone())));
        let columns = columns.map(|(id, kind)| Arc::new(NestedField::optional(id, format!("c{id}"), kind)));
        let schema = Arc::new(Schema::builder().with_fields(columns).build().unwrap());
        let partitioned = &kinds[..self.random.random_range(0..=kinds.len())];
        let mut spec = PartitionSpec::builder(schema.clone())
            .with_spec_id(self.random.random_range(0..9))
            .with_last_assigned_field_id(self.random.random_range(999..1_003));
        for id in 1..=partitioned.len() {
            spec = spec.add_partition_field(format!("c{id}"), format!("p{id}"), Transform::Identity).unwrap();
        }

        let output = FileIO::new_with_fs().new_output(path).unwrap();
        let builder = ManifestWriterBuilder::new(output, Some(SNAPSHOT_ID), schema, spec.build().unwrap());
        let holds_deletes = self.version != FormatVersion::V1 && self.random.random();
        let mut writer = match (self.version, holds_deletes) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (FormatVersion::V2, false) => builder.build_v2_data(),
            (FormatVersion::V2, true) => builder.build_v2_deletes(),
            (FormatVersion::V3, false) => builder.build_v3_data(),
            (FormatVersion::V3, true) => builder.build_v3_deletes(),
        };
        // The longest fill several blocks.
        for _ in 0..*[0, 1, 2, 3, 5, 8, 80].choose(&mut self.random).unwrap() {
            let (file, sequence) = (self.file(&kinds, partitioned, holds_deletes), self.random.random_range(0..99));
            match self.random.random_range(0..4) {
                0 => writer.add_file(file, -1),
                1 => writer.add_file(file, sequence),
                2 => writer.add_existing_file(file, 1, sequence, Some(sequence)),
                _ => writer.add_delete_file(file, sequence, Some(sequence)),
            }
            .unwrap();
        }
        writer.write_manifest_file().await.unwrap()
    }

    fn file(&mut self, kinds: &[PrimitiveType], partitioned: &[PrimitiveType], holds_deletes: bool) -> DataFile {
        let content = match (holds_deletes, self.random.random()) {
            (false, _) => DataContentType::Data,
            (true, true) => DataContentType::PositionDeletes,
            (true, false) => DataContentType::EqualityDeletes,
        };
        let by_position = content == DataContentType::PositionDeletes;
        let is_vector = by_position && self.version == FormatVersion::V3 && self.random.random();
        let columns: Vec<(i32, PrimitiveType)> = match by_position {
            true => vec![(DELETED_PATH, PrimitiveType::String)],
            false => (1..).zip(kinds.iter().cloned()).collect(),
        };
        let mut file = DataFileBuilder::default();
        file.content(content)
            .file_path(format!("s3://b/t/{}.f", self.text()))
            .file_format(if is_vector { DataFileFormat::Puffin } else { DataFileFormat::Parquet })
            .partition(partitioned.iter().map(|kind| self.maybe(|it| it.value(kind))).collect())
            .record_count(self.count())
            .file_size_in_bytes(self.count())
            .column_sizes(self.some(&columns, |it, _| it.count()))
            .null_value_counts(self.some(&columns, |it, _| it.count()))
            .lower_bounds(self.some(&columns, Self::bound))
            .upper_bounds(self.some(&columns, Self::bound))
            .key_metadata(self.maybe(|it| it.text().into()))
            .split_offsets(self.maybe(|it| vec![4, it.count() as i64]))
            .equality_ids((content == DataContentType::EqualityDeletes).then(|| vec![1]))
            .referenced_data_file(self.maybe(Self::text).filter(|_| by_position))
            .content_offset(is_vector.then(|| self.count() as i64))
            .content_size_in_bytes(is_vector.then(|| self.count() as i64));
        file.build().unwrap()
    }

    fn kind(&mut self) -> PrimitiveType {
        use PrimitiveType::*;
        let wide = Decimal { precision: 38, scale: 2 };
        let kinds = [Boolean, Int, Long, Float, Double, Date, Time, Timestamp, Timestamptz, String, Binary, wide];
        kinds.choose(&mut self.random).unwrap().clone()
    }

    fn value(&mut self, kind: &PrimitiveType) -> Literal {
        let number = self.random.random::<i64>() >> self.random.random_range(0..64);
        match kind {
            PrimitiveType::Boolean => Literal::bool(number < 0),
            PrimitiveType::Int | PrimitiveType::Date => Literal::int(number as i32),
            PrimitiveType::Float => Literal::float(number as f32 / 3.0),
            PrimitiveType::Double => Literal::double(number as f64 / 3.0),
            PrimitiveType::String => Literal::string(self.text()),
            PrimitiveType::Binary => Literal::binary(number.to_le_bytes()),
            PrimitiveType::Decimal { .. } => Literal::decimal(i128::from(number) << 60),
            _ => Literal::long(number),
        }
    }

    fn bound(&mut self, kind: &PrimitiveType) -> spec::Datum {
        let bytes = match self.value(kind).as_primitive_literal().unwrap() {
            PrimitiveLiteral::Boolean(flag) => vec![flag.into()],
            PrimitiveLiteral::Int(number) => number.to_le_bytes().into(),
            PrimitiveLiteral::Long(number) => number.to_le_bytes().into(),
            PrimitiveLiteral::Float(number) => number.0.to_le_bytes().into(),
            PrimitiveLiteral::Double(number) => number.0.to_le_bytes().into(),
            _ => format!("b{}", self.text().len()).into_bytes(),
        };
        spec::Datum::try_from_bytes(&bytes, kind.clone()).unwrap()
    }

    fn text(&mut self) -> String {
        let length = *[0, 3, 20, 300].choose(&mut self.random).unwrap();
        (0..length).map(|_| ['a', 'Z', '/', ' ', '%', '?', 'é', '🧊'].choose(&mut self.random).unwrap()).collect()
    }

    fn count(&mut self) -> u64 {
        self.random.random::<u64>() >> self.random.random_range(12..64)
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.random.random_bool(0.8).then(|| make(self))
    }

    fn some<T>(
        &mut self,
        columns: &[(i32, PrimitiveType)],
        make: impl Fn(&mut Self, &PrimitiveType) -> T,
    ) -> HashMap<i32, T> {
        columns.iter().filter_map(|(id, kind)| self.maybe(|it| (*id, make(it, kind)))).collect()
    }
}
