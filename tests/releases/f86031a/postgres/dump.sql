SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.cluster_bucket (
    bucket integer NOT NULL,
    node_id character varying(128),
    epoch bigint NOT NULL,
    lease_until bigint NOT NULL
);
CREATE TABLE public.cluster_machine (
    machine_id integer NOT NULL,
    node_id character varying(128) NOT NULL,
    reserved_until bigint NOT NULL
);
CREATE TABLE public.cluster_node (
    node_id character varying(128) NOT NULL,
    address character varying(256) NOT NULL,
    started_at bigint NOT NULL,
    steady_at bigint NOT NULL,
    lease_until bigint NOT NULL
);
CREATE TABLE public.cluster_pause (
    scope character varying(128) NOT NULL,
    reason text NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.cluster_worker (
    worker_id character varying(128) NOT NULL,
    concurrency integer NOT NULL,
    started_at bigint NOT NULL,
    heartbeat_at bigint NOT NULL
);
CREATE TABLE public.errand (
    errand_id bigint NOT NULL,
    kind character varying(32) NOT NULL,
    catalog_name character varying(64) NOT NULL,
    db_name text NOT NULL,
    table_name text NOT NULL,
    settings text NOT NULL,
    foreground_node character varying(128),
    created_at bigint NOT NULL,
    attempt integer NOT NULL,
    worker_id character varying(128),
    lease_until bigint NOT NULL,
    advanced_at bigint NOT NULL,
    finished_at bigint,
    result bytea
);
CREATE TABLE public.freed_by_hour (
    hour_at bigint NOT NULL,
    files bigint NOT NULL,
    bytes bigint NOT NULL
);
CREATE TABLE public.journal_batch (
    batch_id bigint NOT NULL,
    process_id bigint NOT NULL,
    attempt integer NOT NULL,
    sequence integer NOT NULL,
    table_id bigint NOT NULL,
    table_key character varying(32) NOT NULL,
    state character varying(16) NOT NULL,
    trash_until bigint,
    purge_at bigint,
    contents bytea NOT NULL
);
CREATE SEQUENCE public.journal_batch_batch_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.journal_batch_batch_id_seq OWNED BY public.journal_batch.batch_id;
CREATE TABLE public.lake_catalog (
    name character varying(64) NOT NULL,
    kind character varying(32) NOT NULL,
    uri text NOT NULL,
    warehouse text NOT NULL,
    properties text NOT NULL,
    next_sync_at bigint NOT NULL,
    synced_at bigint,
    confirmed boolean NOT NULL,
    sync_error text,
    declared boolean DEFAULT false NOT NULL
);
CREATE TABLE public.lake_policy (
    catalog_name character varying(64) NOT NULL,
    table_name character varying(256) NOT NULL,
    db_name character varying(128) NOT NULL,
    settings text NOT NULL,
    declared boolean NOT NULL
);
CREATE TABLE public.process_attempt (
    process_id bigint NOT NULL,
    attempt integer NOT NULL,
    worker_id character varying(128) NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint,
    outcome character varying(32),
    message text
);
CREATE TABLE public.process_batch (
    process_id bigint NOT NULL,
    batch_id bigint NOT NULL
);
CREATE TABLE public.seaql_migrations (
    version character varying NOT NULL,
    applied_at bigint NOT NULL
);
CREATE TABLE public.table_identifier (
    table_id bigint NOT NULL,
    catalog_name character varying(64) NOT NULL,
    db_name character varying(128) NOT NULL,
    table_name character varying(256) NOT NULL,
    format character varying(32) DEFAULT 'ICEBERG'::character varying NOT NULL
);
CREATE SEQUENCE public.table_identifier_table_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.table_identifier_table_id_seq OWNED BY public.table_identifier.table_id;
CREATE TABLE public.table_lock (
    table_id bigint NOT NULL,
    lane character varying(65) NOT NULL COLLATE pg_catalog."C",
    ready_at bigint,
    process_id bigint,
    attempt integer DEFAULT 0 NOT NULL,
    worker_id character varying(128),
    lease_until bigint,
    advanced_at bigint DEFAULT 0 NOT NULL,
    stage character varying(64) DEFAULT ''::character varying NOT NULL,
    done bigint DEFAULT 0 NOT NULL,
    total bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.table_place (
    table_id bigint NOT NULL,
    place character varying(600) NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.table_process (
    process_id bigint NOT NULL,
    table_id bigint NOT NULL,
    external_process_identifier character varying(256),
    status character varying(64) NOT NULL,
    process_type character varying(64) NOT NULL,
    process_stage character varying(64) DEFAULT 'default'::character varying NOT NULL,
    execution_engine character varying(64) DEFAULT 'local'::character varying NOT NULL,
    retry_number integer DEFAULT 0 NOT NULL,
    create_time timestamp(3) with time zone DEFAULT now() NOT NULL,
    finish_time timestamp(3) with time zone,
    fail_message text,
    process_parameters text,
    summary text,
    ready_at bigint DEFAULT 0 NOT NULL,
    scheduled boolean DEFAULT false NOT NULL,
    request_id character varying(128),
    foreground_node character varying(128),
    table_key character varying(32) DEFAULT ''::character varying NOT NULL,
    requester character varying(128),
    traceparent character varying(64),
    CONSTRAINT table_process_is_readable CHECK ((((retry_number >= 0) AND (retry_number <= 1000000)) AND ((create_time >= '1970-01-01 00:00:00+00'::timestamp with time zone) AND (create_time <= '9999-12-31 00:00:00+00'::timestamp with time zone)) AND ((finish_time IS NULL) OR ((finish_time >= '1970-01-01 00:00:00+00'::timestamp with time zone) AND (finish_time <= '9999-12-31 00:00:00+00'::timestamp with time zone)))))
);
CREATE TABLE public.table_prospect (
    table_id bigint NOT NULL,
    process_type character varying(64) NOT NULL,
    process_id bigint NOT NULL,
    needs_review boolean NOT NULL,
    bytes bigint NOT NULL,
    noted_at bigint NOT NULL
);
CREATE TABLE public.table_schedule (
    table_id bigint NOT NULL,
    process_type character varying(64) NOT NULL,
    interval_ms bigint NOT NULL,
    cron text,
    run_window text,
    time_zone character varying(64) DEFAULT 'UTC'::character varying NOT NULL,
    next_run_at bigint NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    rest_key character varying(64) DEFAULT ''::character varying NOT NULL,
    rest_until bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.table_state (
    table_id bigint NOT NULL,
    path text,
    uuid character varying(64) NOT NULL,
    location text NOT NULL,
    format_version integer NOT NULL,
    snapshot_count bigint NOT NULL,
    settings text NOT NULL,
    problem text NOT NULL,
    missing boolean NOT NULL,
    seen_at bigint NOT NULL,
    version character varying(32) DEFAULT ''::character varying NOT NULL,
    table_key character varying(32) DEFAULT ''::character varying NOT NULL,
    former_key character varying(32) DEFAULT ''::character varying NOT NULL,
    head character varying(32) DEFAULT ''::character varying NOT NULL,
    settings_fingerprint character varying(32) DEFAULT ''::character varying NOT NULL,
    schedule_problem text
);
ALTER TABLE ONLY public.journal_batch ALTER COLUMN batch_id SET DEFAULT nextval('public.journal_batch_batch_id_seq'::regclass);
ALTER TABLE ONLY public.table_identifier ALTER COLUMN table_id SET DEFAULT nextval('public.table_identifier_table_id_seq'::regclass);
INSERT INTO public.cluster_bucket VALUES (0, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (1, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (3, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (4, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (5, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (6, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (7, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (8, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (9, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (10, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (11, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (12, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (13, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (14, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (15, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_bucket VALUES (2, 'vm-24801-412abd', 1, 1798513468106);
INSERT INTO public.cluster_machine VALUES (0, 'vm-24801-412abd', 1798513472147);
INSERT INTO public.cluster_node VALUES ('vm-24801-412abd', '127.0.0.1:28994', 1798513460154, 1798513460154, 1798513468106);
INSERT INTO public.cluster_pause VALUES ('table 2', 'until the upgrade is done', 1798513463543);
INSERT INTO public.cluster_worker VALUES ('vm-24808-55b63c', 4, 1798513460303, 1798513465343);
INSERT INTO public.errand VALUES (1190248944609787904, 'ERRAND_DISCOVER', 'lake', '', '', '{}', NULL, 1798513462151, 1, 'vm-24808-55b63c', 1798513465157, 1798513462157, 1798513462258, '\x0a0e088080808ebea3a7c2101001180110011a140a0f72657175657374732d64656c6574651201301a120a0d72657175657374732d6c6973741201301a120a0d72657175657374732d726561641201351a130a0e72657175657374732d77726974651201303200');
INSERT INTO public.errand VALUES (1190248945230544896, 'ERRAND_DISCOVER', 'files', '', '', '{}', NULL, 1798513462299, 1, 'vm-24808-55b63c', 1798513465305, 1798513462305, 1798513462388, '\x0a0e08808080b6c0a3a7c2101001180110011a140a0f72657175657374732d64656c6574651201301a130a0d72657175657374732d6c697374120231331a120a0d72657175657374732d726561641201321a130a0e72657175657374732d77726974651201303200');
INSERT INTO public.freed_by_hour VALUES (1798513200000, 5, 13037);
INSERT INTO public.journal_batch VALUES (1, 1190248951362617344, 1, 1, 1, '3e9f541b472c88df06f82d874a1e869e', 'SETTLED', NULL, NULL, '\x0a2461313532333639642d336431332d346631302d393836322d643232643738633365356139122073333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72791a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f6d657461646174612f736e61702d353939343532383434373835383234343039332d302d61343265623834622d386430642d346532632d393661352d3630353733616236626239352e6176726f10f20d180728031a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f6d657461646174612f736e61702d383630373339313431303433373030343431352d302d30623261636638642d393639372d346434612d393131632d3061303133303337646137302e6176726f10810e180728031a630a5a73333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f646174612f30303030302d302d61343265623834622d386430642d346532632d393661352d3630353733616236626239352e70617271756574109c07180328031a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f6d657461646174612f61343265623834622d386430642d346532632d393661352d3630353733616236626239352d6d302e6176726f10af21180628031a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f6d657461646174612f30623261636638642d393639372d346434612d393131632d3061303133303337646137302d6d302e6176726f10af2118062803226273333a2f2f70696e6e65642f77617265686f7573652f64622f686973746f72792f6d657461646174612f30303030322d37373030656533642d386331652d343661332d383235652d3038366434306337653832642e6d657461646174612e6a736f6e3a12fdf3c1d4cefbb59853ffb8e2aea49ce6b977');
INSERT INTO public.journal_batch VALUES (2, 1190248952226643968, 1, 1, 5, 'df1f8be92080d5bb03c832dbe58f9cd0', 'SETTLED', 4952113464101, 4952113464101, '\x0a2461323235336636642d646165622d343637642d386436652d366232363533643962313764122073333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865641a760a6d73333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f6d657461646174612f736e61702d3835373434323139303238393431383738302d302d39303765313532302d636631632d343230302d383464652d6237626237323938336562652e6176726f10ef0d180728041a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f6d657461646174612f736e61702d313832343134313535353030333130363930302d302d66613866346538612d316661642d346161662d613336322d3737313732366637326665382e6176726f10fd0d180728041a630a5a73333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f646174612f30303030302d302d39303765313532302d636631632d343230302d383464652d6237626237323938336562652e70617271756574109c07180328041a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f6d657461646174612f39303765313532302d636631632d343230302d383464652d6237626237323938336562652d6d302e6176726f10ab21180628041a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f6d657461646174612f66613866346538612d316661642d346161662d613336322d3737313732366637326665382d6d302e6176726f10ac2118062804226273333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f6d657461646174612f30303030322d36383039646534342d633265662d343432332d616664312d3232623838626330326139332e6d657461646174612e6a736f6e2a4473333a2f2f70696e6e65642f77617265686f7573652f64622f747261736865642f2e69636573776565702d74726173682f3131393032343839353232323636343339363832060880bce0df0b3a129cf488fd90e48ff30bd4ccf4efc5e2a9a819');
INSERT INTO public.journal_batch VALUES (3, 1190248953061310464, 1, 1, 6, '5a428398a1f1978bc352dccd11d1ca35', 'SETTLED', 4952113464298, 4952113464298, '\x0a2466343137303139342d643239372d343766612d613133392d643762363638663133383363121a73333a2f2f70696e6e65642f66696c65732f64622f73776570741a3e0a2e73333a2f2f70696e6e65642f66696c65732f64622f73776570742f646174612f6f727068616e2e706172717565741013180128043a0608b5acaed8061a3f0a2f73333a2f2f70696e6e65642f66696c65732f64622f73776570742f6d657461646174612f6f727068616e2e6176726f1014180228043a0608b5acaed8062a3e73333a2f2f70696e6e65642f66696c65732f64622f73776570742f2e69636573776565702d74726173682f3131393032343839353330363133313034363432060880bce0df0b');
INSERT INTO public.journal_batch VALUES (4, 1190248953866616832, 1, 1, 3, 'fc0f3c439ac9556893d141a40582204e', 'PLAN', NULL, NULL, '\x0a2433613134373233372d636439322d343331332d626263302d626136336238303765376537122073333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65641a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f6d657461646174612f736e61702d383034323534323134343233373538363935312d302d33323133623161352d363161312d343434642d396261342d3237313837626238353436362e6176726f10ef0d180728011a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f6d657461646174612f736e61702d383235333332343634393731393936333038382d302d31343636396134612d353762342d343537312d623361372d6433363565386330383031632e6176726f10fd0d180728011a630a5a73333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f646174612f30303030302d302d33323133623161352d363161312d343434642d396261342d3237313837626238353436362e70617271756574109c07180328011a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f6d657461646174612f33323133623161352d363161312d343434642d396261342d3237313837626238353436362d6d302e6176726f10ab21180628011a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f6d657461646174612f31343636396134612d353762342d343537312d623361372d6433363565386330383031632d6d302e6176726f10ac2118062801226273333a2f2f70696e6e65642f77617265686f7573652f64622f706c616e6e65642f6d657461646174612f30303030322d30323362663637662d663363332d343263342d383630642d3631633866386631663837322e6d657461646174612e6a736f6e3a1287948ff380afb6ce6fd0bba2d4a7e1ecc472');
INSERT INTO public.journal_batch VALUES (5, 1190248954327990272, 1, 1, 8, '68ddda1bac82547d2de6f863d887ce39', 'PLAN', NULL, NULL, '\x0a2436383065333537632d376564652d343837662d623430302d333038653266656665363638121b73333a2f2f70696e6e65642f656c736577686572652f6c6f6f73651a3f0a2f73333a2f2f70696e6e65642f656c736577686572652f6c6f6f73652f646174612f6f727068616e2e706172717565741013180128013a0608b5acaed8061a400a3073333a2f2f70696e6e65642f656c736577686572652f6c6f6f73652f6d657461646174612f6f727068616e2e6176726f1014180228013a0608b5acaed806');
INSERT INTO public.journal_batch VALUES (6, 1190248954760003584, 1, 1, 7, 'd1822c190c0e7422baed05f99edd47db', 'PARTLY_SETTLED', NULL, NULL, '\x0a2439623731366330662d393135652d346538392d623330362d626434326637643963343536121e73333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65641abc020a6c73333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f736e61702d313237353337343135313930373637363134352d302d61303433616133302d643336632d343633622d613032662d3436626239353862396638392e6176726f10ec0d1807280632c401636f756c64206e6f742064656c6574652073333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f736e61702d313237353337343135313930373637363134352d302d61303433616133302d643336632d343633622d613032662d3436626239353862396638392e6176726f3a207468652063726564656e7469616c73207765726520726566757365642077697468203430332041636365737344656e69656420696e6a6563746564206279206120746573741abc020a6c73333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f736e61702d333634373832383934313230383936333739332d302d61353931323135302d636639332d343535322d626430322d3435333964393235366261622e6176726f10fb0d1807280632c401636f756c64206e6f742064656c6574652073333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f736e61702d333634373832383934313230383936333739332d302d61353931323135302d636639332d343535322d626430322d3435333964393235366261622e6176726f3a207468652063726564656e7469616c73207765726520726566757365642077697468203430332041636365737344656e69656420696e6a6563746564206279206120746573741a94020a5873333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f646174612f30303030302d302d61303433616133302d643336632d343633622d613032662d3436626239353862396638392e70617271756574109c071803280632b001636f756c64206e6f742064656c6574652073333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f646174612f30303030302d302d61303433616133302d643336632d343633622d613032662d3436626239353862396638392e706172717565743a207468652063726564656e7469616c73207765726520726566757365642077697468203430332041636365737344656e69656420696e6a6563746564206279206120746573741a8c020a5473333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f61303433616133302d643336632d343633622d613032662d3436626239353862396638392d6d302e6176726f10a8211806280632ac01636f756c64206e6f742064656c6574652073333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f61303433616133302d643336632d343633622d613032662d3436626239353862396638392d6d302e6176726f3a207468652063726564656e7469616c73207765726520726566757365642077697468203430332041636365737344656e69656420696e6a6563746564206279206120746573741a8c020a5473333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f61353931323135302d636639332d343535322d626430322d3435333964393235366261622d6d302e6176726f10a8211806280632ac01636f756c64206e6f742064656c6574652073333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f61353931323135302d636639332d343535322d626430322d3435333964393235366261622d6d302e6176726f3a207468652063726564656e7469616c73207765726520726566757365642077697468203430332041636365737344656e69656420696e6a656374656420627920612074657374223873333a2f2f70696e6e65642f66696c65732f64622f756e736574746c65642f6d657461646174612f76312e6d657461646174612e6a736f6e3a12f19fb0818bc1c2d911d195999185a3eccf32');
INSERT INTO public.journal_batch VALUES (7, 1190248955741470720, 1, 1, 4, 'eb84feb0216742f294800c2da2289f78', 'RECORDED', NULL, NULL, '\x0a2461643838306132392d343437392d343366372d616436372d326361643966323634383933122073333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e671a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f6d657461646174612f736e61702d383230323530303836393433383732353733332d302d62323031633961362d373137652d346635322d623836312d6631346431316432663433352e6176726f10f20d180728021a770a6e73333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f6d657461646174612f736e61702d333033363232333434393337353038313333312d302d36613235653537302d666430612d343261632d383964312d3531663430316637636566352e6176726f10ff0d180728021a630a5a73333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f646174612f30303030302d302d62323031633961362d373137652d346635322d623836312d6631346431316432663433352e70617271756574109c07180328021a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f6d657461646174612f62323031633961362d373137652d346635322d623836312d6631346431316432663433352d6d302e6176726f10af21180628021a5f0a5673333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f6d657461646174612f36613235653537302d666430612d343261632d383964312d3531663430316637636566352d6d302e6176726f10ae2118062802226273333a2f2f70696e6e65642f77617265686f7573652f64622f72756e6e696e672f6d657461646174612f30303030322d33646262613866322d316238332d343832382d396464652d3364313935333633366239662e6d657461646174612e6a736f6e3a12f386daf5bfa4b5912ae5bce985d0e2c8ea71');
INSERT INTO public.lake_catalog VALUES ('lake', 'sql', '${env:ICESWEEP_SECRET_CATALOG_URI}', '', '{"io.max-tries":"2","s3.access-key-id":"icesweep-test","s3.secret-access-key":"not-a-real-secret"}', 1798513642144, 1798513462258, true, NULL, false);
INSERT INTO public.lake_catalog VALUES ('files', 'filesystem', '', 's3://pinned/files', '{"io.max-tries":"2","s3.access-key-id":"icesweep-test","s3.secret-access-key":"not-a-real-secret"}', 1798513642297, 1798513462388, true, NULL, false);
INSERT INTO public.lake_policy VALUES ('lake', '', '', '{"dispatch.max-concurrent-jobs":"3"}', false);
INSERT INTO public.lake_policy VALUES ('lake', '', 'db', '{"schedule.time-zone":"Europe/Berlin"}', false);
INSERT INTO public.lake_policy VALUES ('lake', 'paused', 'db', '{"clean-dangling-delete-files.cron":"30 2 * * SUN","clean-dangling-delete-files.enabled":"true","clean-dangling-delete-files.window":"22:00-06:00","expire-snapshots.interval":"1s","snapshot.keep.duration":"0","table-expire.enabled":"true"}', false);
INSERT INTO public.process_attempt VALUES (1190248949676507136, 1, 'vm-24808-55b63c', 1798513463375, 1798513463438, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248950829940736, 1, 'vm-24808-55b63c', 1798513463656, 1798513463723, 'FAILED', 'this action needs the setting data-expire.field');
INSERT INTO public.process_attempt VALUES (1190248951362617344, 1, 'vm-24808-55b63c', 1798513463778, 1798513463936, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248952226643968, 1, 'vm-24808-55b63c', 1798513463978, 1798513464137, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248953061310464, 1, 'vm-24808-55b63c', 1798513464180, 1798513464328, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248953866616832, 1, 'vm-24808-55b63c', 1798513464373, 1798513464433, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248954327990272, 1, 'vm-24808-55b63c', 1798513464476, 1798513464542, 'SUCCEEDED', '');
INSERT INTO public.process_attempt VALUES (1190248954760003584, 1, 'vm-24808-55b63c', 1798513464586, 1798513464774, 'FAILED', '5 of the files could not be deleted: could not delete s3://pinned/files/db/unsettled/metadata/snap-1275374151907676145-0-a043aa30-d36c-463b-a02f-46bb958b9f89.avro: the credentials were refused with 403 AccessDenied injected by a test');
INSERT INTO public.process_attempt VALUES (1190248955741470720, 1, 'vm-24808-55b63c', 1798513464821, NULL, NULL, NULL);
INSERT INTO public.process_batch VALUES (1190248951362617344, 1);
INSERT INTO public.process_batch VALUES (1190248952226643968, 2);
INSERT INTO public.process_batch VALUES (1190248953061310464, 3);
INSERT INTO public.process_batch VALUES (1190248953866616832, 4);
INSERT INTO public.process_batch VALUES (1190248954327990272, 5);
INSERT INTO public.process_batch VALUES (1190248954760003584, 6);
INSERT INTO public.process_batch VALUES (1190248955741470720, 7);
INSERT INTO public.seaql_migrations VALUES ('m0001_initial', 1798513460);
INSERT INTO public.table_identifier VALUES (1, 'lake', 'db', 'history', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (2, 'lake', 'db', 'paused', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (3, 'lake', 'db', 'planned', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (4, 'lake', 'db', 'running', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (5, 'lake', 'db', 'trashed', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (6, 'files', 'db', 'swept', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (7, 'files', 'db', 'unsettled', 'ICEBERG');
INSERT INTO public.table_identifier VALUES (8, '_path', '0f02ed0bea7cf0518a64d211c8b9520d', 'loose', 'ICEBERG');
INSERT INTO public.table_lock VALUES (1, '3lake', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (5, '3lake', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (6, '3files', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (3, '3lake', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (8, '3_path', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (7, '3files', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_lock VALUES (4, '2lake', NULL, 1190248955741470720, 1, 'vm-24808-55b63c', 1798513468339, 1798513465339, 'deleting files', 5, 5);
INSERT INTO public.table_lock VALUES (2, '3lake', NULL, NULL, 0, NULL, NULL, 0, '', 0, 0);
INSERT INTO public.table_place VALUES (1, 's3://pinned/warehouse/db/history/');
INSERT INTO public.table_place VALUES (2, 's3://pinned/warehouse/db/paused/');
INSERT INTO public.table_place VALUES (3, 's3://pinned/warehouse/db/planned/');
INSERT INTO public.table_place VALUES (4, 's3://pinned/warehouse/db/running/');
INSERT INTO public.table_place VALUES (5, 's3://pinned/warehouse/db/trashed/');
INSERT INTO public.table_place VALUES (6, 's3://pinned/files/db/swept/');
INSERT INTO public.table_place VALUES (7, 's3://pinned/files/db/unsettled/');
INSERT INTO public.table_place VALUES (8, 's3://pinned/elsewhere/loose/');
INSERT INTO public.table_process VALUES (1190248949676507136, 2, 'vm-24808-55b63c/1', 'SUCCESS', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:23.363+00', '2026-12-29 03:04:23.438+00', NULL, '{}', '{"bytes-freed":"0","bytes-planned":"0","files-deleted":"0","files-planned":"0","requests-delete":"0","requests-list":"1","requests-read":"1","requests-write":"0","snapshot-files-cleaned":"0","snapshots-expired":"0","snapshots-planned":"0","snapshots-retained":"3"}', 1798513463363, true, NULL, NULL, 'ca9ce1da56b49951a65b2e46a41dfabf', NULL, NULL);
INSERT INTO public.table_process VALUES (1190248950829940736, 1, 'vm-24808-55b63c/1', 'FAILED', 'EXPIRE-DATA', 'default', 'local', 0, '2026-12-29 03:04:23.638+00', '2026-12-29 03:04:23.723+00', 'this action needs the setting data-expire.field', '{}', '{"expired-data-files-cleaned":"0","expired-data-files-size-bytes":"0","expired-delete-files-cleaned":"0","expired-delete-files-size-bytes":"0","expired-rows":"0","requests-delete":"0","requests-list":"1","requests-read":"1","requests-write":"0"}', 1798513463638, false, '4561319e-b082-454f-8005-f9e6764c4871', NULL, '3e9f541b472c88df06f82d874a1e869e', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248953061310464, 6, 'vm-24808-55b63c/1', 'SUCCESS', 'CLEAN-ORPHAN-FILES', 'default', 'local', 0, '2026-12-29 03:04:24.169+00', '2026-12-29 03:04:24.328+00', NULL, '{"trash.retention":"36500d"}', '{"bytes-freed":"0","bytes-planned":"39","bytes-trashed":"39","files-deleted":"0","files-kept-live":"12","files-planned":"2","files-scanned":"14","files-trashed":"2","orphan-age":"3d","orphan-data-files-cleaned":"1","orphan-metadata-files-cleaned":"1","requests-delete":"1","requests-list":"5","requests-read":"23","requests-write":"2"}', 1798513464169, false, '74909981-3412-4ea4-8518-4d53624d4484', NULL, '5a428398a1f1978bc352dccd11d1ca35', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248951362617344, 1, 'vm-24808-55b63c/1', 'SUCCESS', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:23.763+00', '2026-12-29 03:04:23.936+00', NULL, '{"snapshot.keep.duration":"0"}', '{"bytes-freed":"13037","bytes-planned":"13037","files-deleted":"5","files-planned":"5","requests-delete":"1","requests-list":"1","requests-read":"8","requests-write":"1","snapshot-files-cleaned":"5","snapshots-expired":"2","snapshots-planned":"2","snapshots-retained":"1"}', 1798513463763, false, 'pinned', NULL, '3e9f541b472c88df06f82d874a1e869e', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248954760003584, 7, 'vm-24808-55b63c/1', 'FAILED', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:24.573+00', '2026-12-29 03:04:24.774+00', '5 of the files could not be deleted: could not delete s3://pinned/files/db/unsettled/metadata/snap-1275374151907676145-0-a043aa30-d36c-463b-a02f-46bb958b9f89.avro: the credentials were refused with 403 AccessDenied injected by a test', '{"snapshot.keep.duration":"0"}', '{"bytes-freed":"0","bytes-planned":"13011","files-deleted":"0","files-planned":"5","requests-delete":"2","requests-list":"9","requests-read":"25","requests-write":"4","snapshot-files-cleaned":"0","snapshots-expired":"2","snapshots-planned":"2","snapshots-retained":"1"}', 1798513464573, false, '0ebdee09-7e37-4c54-8589-1f5092c77cc8', NULL, 'd1822c190c0e7422baed05f99edd47db', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248953866616832, 3, 'vm-24808-55b63c/1', 'SUCCESS', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:24.361+00', '2026-12-29 03:04:24.433+00', NULL, '{"dry-run":"true","snapshot.keep.duration":"0"}', '{"bytes-freed":"0","bytes-planned":"13023","files-deleted":"0","files-planned":"5","plan":"saved","requests-delete":"0","requests-list":"1","requests-read":"7","requests-write":"0","snapshot-files-cleaned":"0","snapshots-expired":"0","snapshots-planned":"2","snapshots-retained":"1"}', 1798513464361, false, '17a2dfdc-afb3-4659-9c54-8c5e862cfba1', NULL, 'fc0f3c439ac9556893d141a40582204e', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248952226643968, 5, 'vm-24808-55b63c/1', 'SUCCESS', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:23.969+00', '2026-12-29 03:04:24.137+00', NULL, '{"snapshot.keep.duration":"0","trash.retention":"36500d"}', '{"bytes-freed":"0","bytes-planned":"13023","bytes-trashed":"13023","files-deleted":"0","files-planned":"5","files-trashed":"5","requests-delete":"1","requests-list":"1","requests-read":"20","requests-write":"7","snapshot-files-cleaned":"5","snapshots-expired":"2","snapshots-planned":"2","snapshots-retained":"1"}', 1798513463969, false, '0406e027-7449-4508-9879-4e13e8168c38', NULL, 'df1f8be92080d5bb03c832dbe58f9cd0', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248954327990272, 8, 'vm-24808-55b63c/1', 'SUCCESS', 'CLEAN-ORPHAN-FILES', 'default', 'local', 0, '2026-12-29 03:04:24.47+00', '2026-12-29 03:04:24.542+00', NULL, '{"dry-run":"true"}', '{"bytes-freed":"0","bytes-planned":"39","files-deleted":"0","files-kept-live":"12","files-planned":"2","files-scanned":"14","orphan-age":"3d","orphan-data-files-cleaned":"0","orphan-metadata-files-cleaned":"0","plan":"saved","requests-delete":"0","requests-list":"4","requests-read":"8","requests-write":"0"}', 1798513464470, false, '27466136-ac45-4985-8c64-2b15071c46eb', NULL, '68ddda1bac82547d2de6f863d887ce39', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248955741470720, 4, 'vm-24808-55b63c/1', 'RUNNING', 'EXPIRE-SNAPSHOTS', 'default', 'local', 0, '2026-12-29 03:04:24.809+00', NULL, NULL, '{"snapshot.keep.duration":"0"}', '{"bytes-freed":"0","files-deleted":"0","snapshot-files-cleaned":"0","snapshots-expired":"0"}', 1798513464809, false, '101852a6-3aa3-4868-8b7b-f23470029e20', NULL, 'eb84feb0216742f294800c2da2289f78', 'anonymous', NULL);
INSERT INTO public.table_process VALUES (1190248956345450496, 4, '', 'PENDING', 'CLEAN-ORPHAN-FILES', 'default', 'local', 0, '2026-12-29 03:04:24.951+00', NULL, NULL, '{}', '{}', 1798513464951, false, '6eed9a69-c87b-4f4e-812a-5b33b097909e', NULL, '', 'anonymous', NULL);
INSERT INTO public.table_prospect VALUES (3, 'EXPIRE-SNAPSHOTS', 1190248953866616832, false, 13023, 1798513464433);
INSERT INTO public.table_prospect VALUES (8, 'CLEAN-ORPHAN-FILES', 1190248954327990272, false, 39, 1798513464542);
INSERT INTO public.table_schedule VALUES (2, 'CLEAN-DANGLING-DELETE-FILES', 0, '30 2 * * SUN', '22:00-06:00', 'Europe/Berlin', 1798939800000, 0, '', 0);
INSERT INTO public.table_schedule VALUES (2, 'EXPIRE-SNAPSHOTS', 1000, '', '', 'Europe/Berlin', 1798513466295, 0, '', 0);
INSERT INTO public.table_state VALUES (2, NULL, '17a77618-f77b-4e7d-94f3-fa5d13e17acf', 's3://pinned/warehouse/db/paused', 2, 3, '{}', '', false, 1798513463396, '4965a4ca8722e4d6b1be4e6cf571eaf6', 'ca9ce1da56b49951a65b2e46a41dfabf', '', '4965a4ca8722e4d6b1be4e6cf571eaf6', '53f2d205f8b234d545019c9fe9315ba8', '');
INSERT INTO public.table_state VALUES (1, NULL, 'a152369d-3d13-4f10-9862-d22d78c3e5a9', 's3://pinned/warehouse/db/history', 2, 1, '{}', '', false, 1798513463910, '', '3e9f541b472c88df06f82d874a1e869e', '', 'a4d1f1fcc549204649b66c9278c64636', '444bcb26e29d6d2ab42a712ccd1bd40c', '');
INSERT INTO public.table_state VALUES (5, NULL, 'a2253f6d-daeb-467d-8d6e-6b2653d9b17d', 's3://pinned/warehouse/db/trashed', 2, 1, '{}', '', false, 1798513464114, '', 'df1f8be92080d5bb03c832dbe58f9cd0', '', '181121b0b310e1c62ed60465775c7145', '444bcb26e29d6d2ab42a712ccd1bd40c', '');
INSERT INTO public.table_state VALUES (6, NULL, 'f4170194-d297-47fa-a139-d7b668f1383c', 's3://pinned/files/db/swept', 2, 3, '{}', '', false, 1798513464211, '', '5a428398a1f1978bc352dccd11d1ca35', '', '67e8b26bb4cf5f9b2738be10b770a1f7', '99aa06d3014798d86001c324468d497f', '');
INSERT INTO public.table_state VALUES (3, NULL, '3a147237-cd92-4313-bbc0-ba63b807e7e7', 's3://pinned/warehouse/db/planned', 2, 3, '{}', '', false, 1798513464391, '4111829113955946efb7d8fdeac7ff42', 'fc0f3c439ac9556893d141a40582204e', '', '4111829113955946efb7d8fdeac7ff42', '444bcb26e29d6d2ab42a712ccd1bd40c', '');
INSERT INTO public.table_state VALUES (8, 's3://pinned/elsewhere/loose', '680e357c-7ede-487f-b400-308e2fefe668', 's3://pinned/elsewhere/loose', 2, 3, '{}', '', false, 1798513464497, '', '68ddda1bac82547d2de6f863d887ce39', '', '1fc65486725e59b6912e1f1031ba3c33', '', NULL);
INSERT INTO public.table_state VALUES (7, NULL, '9b716c0f-915e-4e89-b306-bd42f7d9c456', 's3://pinned/files/db/unsettled', 2, 1, '{}', '', false, 1798513464752, '', 'd1822c190c0e7422baed05f99edd47db', '', '47d4e0d86f1f89fc648117ff0682e98d', '99aa06d3014798d86001c324468d497f', '');
INSERT INTO public.table_state VALUES (4, NULL, 'ad880a29-4479-43f7-ad67-2cad9f264893', 's3://pinned/warehouse/db/running', 2, 3, '{}', '', false, 1798513464844, '38d95bb592dd7ba859694b4a972ce7fe', 'eb84feb0216742f294800c2da2289f78', '', '38d95bb592dd7ba859694b4a972ce7fe', '444bcb26e29d6d2ab42a712ccd1bd40c', '');
SELECT pg_catalog.setval('public.journal_batch_batch_id_seq', 7, true);
SELECT pg_catalog.setval('public.table_identifier_table_id_seq', 8, true);
ALTER TABLE ONLY public.cluster_bucket
    ADD CONSTRAINT cluster_bucket_pkey PRIMARY KEY (bucket);
ALTER TABLE ONLY public.cluster_machine
    ADD CONSTRAINT cluster_machine_pkey PRIMARY KEY (machine_id);
ALTER TABLE ONLY public.cluster_node
    ADD CONSTRAINT cluster_node_pkey PRIMARY KEY (node_id);
ALTER TABLE ONLY public.cluster_pause
    ADD CONSTRAINT cluster_pause_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY public.cluster_worker
    ADD CONSTRAINT cluster_worker_pkey PRIMARY KEY (worker_id);
ALTER TABLE ONLY public.errand
    ADD CONSTRAINT errand_pkey PRIMARY KEY (errand_id);
ALTER TABLE ONLY public.freed_by_hour
    ADD CONSTRAINT freed_by_hour_pkey PRIMARY KEY (hour_at);
ALTER TABLE ONLY public.journal_batch
    ADD CONSTRAINT journal_batch_pkey PRIMARY KEY (batch_id);
ALTER TABLE ONLY public.journal_batch
    ADD CONSTRAINT journal_batch_process_id_attempt_sequence_key UNIQUE (process_id, attempt, sequence);
ALTER TABLE ONLY public.lake_catalog
    ADD CONSTRAINT lake_catalog_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.lake_policy
    ADD CONSTRAINT lake_policy_pkey PRIMARY KEY (catalog_name, table_name, db_name);
ALTER TABLE ONLY public.process_attempt
    ADD CONSTRAINT process_attempt_pkey PRIMARY KEY (process_id, attempt);
ALTER TABLE ONLY public.process_batch
    ADD CONSTRAINT process_batch_pkey PRIMARY KEY (process_id, batch_id);
ALTER TABLE ONLY public.seaql_migrations
    ADD CONSTRAINT seaql_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.table_identifier
    ADD CONSTRAINT table_identifier_catalog_name_db_name_table_name_key UNIQUE (catalog_name, db_name, table_name);
ALTER TABLE ONLY public.table_identifier
    ADD CONSTRAINT table_identifier_pkey PRIMARY KEY (table_id);
ALTER TABLE ONLY public.table_lock
    ADD CONSTRAINT table_lock_pkey PRIMARY KEY (table_id);
ALTER TABLE ONLY public.table_place
    ADD CONSTRAINT table_place_pkey PRIMARY KEY (table_id, place);
ALTER TABLE ONLY public.table_process
    ADD CONSTRAINT table_process_pkey PRIMARY KEY (process_id);
ALTER TABLE ONLY public.table_prospect
    ADD CONSTRAINT table_prospect_pkey PRIMARY KEY (table_id, process_type);
ALTER TABLE ONLY public.table_schedule
    ADD CONSTRAINT table_schedule_pkey PRIMARY KEY (table_id, process_type);
ALTER TABLE ONLY public.table_state
    ADD CONSTRAINT table_state_pkey PRIMARY KEY (table_id);
CREATE INDEX errand_open ON public.errand USING btree (finished_at);
CREATE INDEX journal_batch_by_purge ON public.journal_batch USING btree (purge_at);
CREATE INDEX journal_batch_by_table ON public.journal_batch USING btree (table_key, state, batch_id);
CREATE INDEX journal_batch_by_trash ON public.journal_batch USING btree (table_key, trash_until);
CREATE INDEX process_batch_by_batch ON public.process_batch USING btree (batch_id);
CREATE INDEX table_lock_by_lane ON public.table_lock USING btree (lane, ready_at);
CREATE INDEX table_lock_by_lease ON public.table_lock USING btree (lease_until) WHERE (lease_until IS NOT NULL);
CREATE INDEX table_lock_by_worker ON public.table_lock USING btree (worker_id) WHERE (worker_id IS NOT NULL);
CREATE INDEX table_place_by_place ON public.table_place USING btree (place);
CREATE UNIQUE INDEX table_process_by_request ON public.table_process USING btree (request_id) WHERE (request_id IS NOT NULL);
CREATE INDEX table_process_by_status ON public.table_process USING btree (status, create_time, process_id) WITH (deduplicate_items=off);
CREATE INDEX table_process_by_table ON public.table_process USING btree (table_id, create_time, process_id) WITH (deduplicate_items=off);
CREATE INDEX table_process_by_time ON public.table_process USING btree (create_time, process_id) WITH (deduplicate_items=off);
CREATE INDEX table_process_by_type ON public.table_process USING btree (process_type, create_time, process_id) WITH (deduplicate_items=off);
CREATE INDEX table_process_queue ON public.table_process USING btree (status, table_id, scheduled, ready_at, process_id) WITH (deduplicate_items=off) WHERE ((status)::text <> 'SUCCESS'::text);
CREATE INDEX table_prospect_by_review ON public.table_prospect USING btree (needs_review, bytes);
CREATE INDEX table_prospect_by_size ON public.table_prospect USING btree (bytes);
CREATE INDEX table_prospect_by_time ON public.table_prospect USING btree (noted_at);
CREATE INDEX table_schedule_by_failures ON public.table_schedule USING btree (failures);
CREATE INDEX table_schedule_due ON public.table_schedule USING btree (next_run_at);
CREATE INDEX table_state_by_former_key ON public.table_state USING btree (former_key);
CREATE INDEX table_state_by_key ON public.table_state USING btree (table_key);
